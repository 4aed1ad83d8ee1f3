//! Publish and broadcast.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::{Answer, Command, Commands, Outcome, PublishRequest, relay};
use crate::engine::Publish;
use crate::protocol::{CHANNEL_BYTES_MAX, ChannelName, Error, Payload, Publication};
use crate::settings::Settings;

/// What is known of a command's answer once it has been checked. Each `Ok` awaits the engine.
enum Checked {
    One(Result<(), Error>),
    Many(Vec<Result<(), Error>>),
}

impl Commands {
    /// Checks a run of publishes and broadcasts, and hands the valid ones on together.
    pub(super) async fn publish_all(
        &self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Vec<Answer> {
        let settings = self.node.settings.get();
        let mut batch = Vec::new();
        let checked: Vec<_> =
            commands.into_iter().map(|command| check(command, &settings, &mut batch)).collect();

        let mut results = self.dispatch(&batch).await.into_iter();
        let mut complete = |checked: Result<(), Error>| {
            checked?;
            results.next().expect("every publish is answered").map(|()| Outcome::Done {})
        };
        let answer = |checked| match checked {
            Checked::One(checked) => complete(checked),
            Checked::Many(channels) => {
                let responses = channels.into_iter().map(|checked| complete(checked).into());
                Ok(Outcome::Broadcast { responses: responses.collect() })
            }
        };
        checked.into_iter().map(answer).collect()
    }

    /// Feeds the engine a slice at a time, so that no request, however large, overfills the reactors.
    async fn dispatch(&self, mut batch: &[Publish]) -> Vec<Result<(), Error>> {
        let mut results = Vec::with_capacity(batch.len());
        while !batch.is_empty() {
            let mut bytes = 0;
            let fits = |publish: &&Publish| {
                let before = bytes;
                bytes += publish.content.size();
                before < SLICE_BYTES
            };
            let slice;
            (slice, batch) =
                batch.split_at(batch.iter().take(SLICE_EVENTS).take_while(fits).count());
            self.room().await;
            results.extend(match &self.relay {
                Some(bus) => relay::publish(bus, slice).await,
                None => {
                    self.node.metrics.published.inc_by(slice.len() as u64);
                    self.node.engine.publish(slice).await
                }
            });
            tokio::task::coop::consume_budget().await;
        }
        results
    }
}

fn check(command: Command, settings: &Settings, batch: &mut Vec<Publish>) -> Checked {
    let mut add = |channel: ChannelName, content: &Result<Arc<Publication>, Error>| {
        check_channel(&channel, settings)?;
        batch.push(Publish { channel, content: content.clone()? });
        Ok(())
    };
    match command {
        Command::Publish(mut request) => {
            let channel = std::mem::take(&mut request.channel);
            Checked::One(add(channel, &content(request, settings)))
        }
        Command::Broadcast(mut request) => match request
            .channels
            .take()
            .filter(|all| !all.is_empty())
        {
            Some(channels) => {
                let content = content(request, settings);
                Checked::Many(channels.into_iter().map(|channel| add(channel, &content)).collect())
            }
            None => Checked::One(Err(Error::BAD_REQUEST.because("channels is missing or empty"))),
        },
        Command::Unknown => Checked::One(Err(Error::NOT_FOUND.because("no such method"))),
    }
}

fn check_channel(channel: &str, settings: &Settings) -> Result<(), Error> {
    match channel.len() {
        0 => Err(Error::BAD_REQUEST.because("channel is missing or empty")),
        1..=CHANNEL_BYTES_MAX => settings.options(channel).map(drop),
        _ => Err(Error::BAD_REQUEST.because(format!("channel is over {CHANNEL_BYTES_MAX} bytes"))),
    }
}

fn content(request: PublishRequest, settings: &Settings) -> Result<Arc<Publication>, Error> {
    let refuse = |cause: String| Error::BAD_REQUEST.because(cause);
    let data = match request.b64data.filter(|text| !text.is_empty()) {
        Some(text) => {
            let bytes = BASE64_STANDARD
                .decode(text)
                .map_err(|error| refuse(format!("b64data: {error}")))?;
            Payload::from_json(&bytes)
                .map_err(|error| refuse(format!("b64data is not JSON: {error}")))?
        }
        None if request.data.is_empty() => return Err(refuse("data is missing".into())),
        None => request.data,
    };
    let publication = Publication { data, tags: request.tags.unwrap_or_default() };
    let limit = settings.config.limits.payload_size;
    if publication.size() > limit {
        return Err(refuse(format!("the payload is over limits.payload_size, {limit} bytes")));
    }
    Ok(Arc::new(publication))
}

/// A slice is about one turn's work for a reactor.
const SLICE_EVENTS: usize = 1024;
const SLICE_BYTES: usize = 1 << 20;
