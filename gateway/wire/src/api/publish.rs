//! A publish or a broadcast in JSON. The API and the bus share this form.

use std::collections::BTreeMap;
use std::sync::Arc;

use doorbell_core::json::{is_default, nullable, payload};
use doorbell_core::rooms::Except;
use doorbell_core::{ChannelName, Command, Content, EventId, Payload, Publication, Publish};
use serde::{Deserialize, Serialize};

use crate::schema::api;

/// A publish has `channel`, and a broadcast has `channels`.
#[serde_with::apply(_ => #[serde(deserialize_with = "nullable")])]
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a publish request")]
pub struct PublishRequest {
    channel: ChannelName,
    channels: Option<Vec<ChannelName>>,
    #[serde_with(skip_apply)]
    #[serde(with = "payload")]
    data: Payload,
    b64data: String,
    tags: BTreeMap<String, String>,
    skip_history: bool,
    idempotency_key: String,
    delta: bool,
    version: u64,
    version_epoch: String,
    coalesce_key: String,
    coalesce_version: u64,
    /// The client that published, when a node relays its publish.
    info: Option<api::ClientInfo>,
    /// For each channel, when a node relays a publish to channels with receipts.
    event_ids: Vec<String>,
    /// When a node relays a publish that some rooms' members are not to get.
    except_digests: Vec<u64>,
    /// When a node relays a publish for all of Socket.IO's clients.
    for_everyone: bool,
}

impl PublishRequest {
    pub(super) fn into_publish(mut self) -> Command {
        publish(std::mem::take(&mut self.channel), self.content())
    }

    pub(super) fn into_broadcast(mut self) -> Command {
        broadcast(self.channels.take().unwrap_or_default(), self.content())
    }

    fn content(self) -> (Content, String) {
        let Self { data, tags, version, skip_history, idempotency_key, version_epoch, .. } = self;
        let (info, is_known_json) = (self.info.map(|info| Box::new(info.into())), true);
        let (wants_delta, except) = (self.delta, Except(self.except_digests.into()));
        let publication = Publication {
            data,
            info,
            tags,
            version,
            wants_delta,
            except,
            ..Publication::default()
        };
        let content = Content {
            publication,
            is_known_json,
            skip_history,
            idempotency_key,
            version_epoch,
            coalesce_key: self.coalesce_key,
            coalesce_version: self.coalesce_version,
            relayed_ids: self.event_ids,
            is_for_everyone: self.for_everyone,
            flaw: None,
        };
        (content, self.b64data)
    }
}

impl From<PublishRequest> for Command {
    fn from(request: PublishRequest) -> Self {
        if request.channels.is_some() { request.into_broadcast() } else { request.into_publish() }
    }
}

/// One message for publishes that share their content, in the form that any publisher would use.
pub fn encode_for_bus(run: &[Publish]) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Request<'a> {
        channels: Vec<&'a str>,
        #[serde(flatten)]
        publication: api::Publication,
        #[serde(skip_serializing_if = "is_default")]
        skip_history: bool,
        #[serde(skip_serializing_if = "is_default")]
        delta: bool,
        #[serde(skip_serializing_if = "str::is_empty")]
        idempotency_key: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        version_epoch: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        coalesce_key: &'a str,
        #[serde(skip_serializing_if = "is_default")]
        coalesce_version: u64,
        #[serde(skip_serializing_if = "is_default")]
        event_ids: Vec<String>,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        except_digests: &'a [u64],
        #[serde(skip_serializing_if = "is_default")]
        for_everyone: bool,
    }
    let with_ids = run.iter().rposition(|publish| publish.id.is_some()).map_or(0, |last| last + 1);
    let content = &run[0].content;
    serde_json::to_vec(&Request {
        channels: run.iter().map(|publish| publish.channel.as_str()).collect(),
        publication: content.publication.clone().into(),
        skip_history: content.skip_history,
        delta: content.publication.wants_delta,
        idempotency_key: &content.idempotency_key,
        version_epoch: &content.version_epoch,
        coalesce_key: &content.coalesce_key,
        coalesce_version: content.coalesce_version,
        except_digests: &content.publication.except.0,
        for_everyone: content.is_for_everyone,
        event_ids: run[..with_ids].iter().map(|publish| EventId::text(publish.id)).collect(),
    })
}

/// The string beside `content` is the request's `b64data`, here and below.
pub(super) fn publish(channel: ChannelName, content: (Content, String)) -> Command {
    Command::Publish(channel, decoded(content))
}

pub(super) fn broadcast(channels: Vec<ChannelName>, content: (Content, String)) -> Command {
    if channels.is_empty() {
        return Command::invalid("channels is missing or empty");
    }
    Command::Broadcast(channels, decoded(content))
}

fn decoded((mut content, b64data): (Content, String)) -> Arc<Content> {
    if !b64data.is_empty() {
        match payload::or_base64(&Payload::new(), &b64data) {
            Ok(data) => content.publication.data = data,
            Err(error) => content.flaw = Some(format!("b64data: {error}").into()),
        }
        content.is_known_json = false;
    }
    // Once here, and not for each channel of a broadcast.
    content.is_known_json = content.is_json();
    content.into()
}
