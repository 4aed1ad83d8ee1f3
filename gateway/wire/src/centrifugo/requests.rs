//! From an SDK's command to a session's request.

use doorbell_core::session::{ConnectRequest, Request, Resume, SubscribeRequest};
use doorbell_core::{Disconnect, Error, Fault, GivenPosition, HistoryRequest, TagFilter};

use crate::schema::client::{self, Command};

pub fn of(command: Command) -> Request {
    read(command).unwrap_or_else(Request::Invalid)
}

fn read(command: Command) -> Result<Request, Fault> {
    let required =
        |text: String| (!text.is_empty()).then_some(text).ok_or_else(Disconnect::bad_request);
    Ok(match command {
        Command { id: 1.., connect: Some(it), .. } => Request::Connect(Box::new((*it).into())),
        Command { send: Some(_), .. } => Err(Disconnect::not_available())?,
        Command { id: 0, .. } => Request::Pong,
        Command { subscribe: Some(it), .. } => {
            let (resume, channel) = (resume(&it), required(it.channel.clone())?);
            refuse_unsupported(&it)?;
            Request::Subscribe(Box::new(SubscribeRequest {
                channel,
                resume,
                token: it.token,
                data: it.data,
                wants_position: it.positioned,
                wants_recovery: it.recoverable,
                wants_joins: it.join_leave,
                wants_deltas: it.delta == FOSSIL,
                filter: it.tf.map(|root| TagFilter::new(root.into())),
            }))
        }
        Command { unsubscribe: Some(it), .. } => Request::Unsubscribe(required(it.channel)?),
        Command { publish: Some(it), .. } if it.r#type != 0 => {
            Err(Error::permission_denied().because("map channels are not supported"))?
        }
        Command { publish: Some(it), .. } => Request::Publish(required(it.channel)?, it.data),
        Command { presence: Some(it), .. } => Request::Presence(required(it.channel)?),
        Command { presence_stats: Some(it), .. } => Request::PresenceStats(required(it.channel)?),
        Command { history: Some(it), .. } => Request::History(Box::new(HistoryRequest {
            channel: required(it.channel)?.into(),
            since: it.since.map(Into::into),
            limit: it.limit.try_into().unwrap_or(usize::MAX),
            reverse: it.reverse,
        })),
        Command { sub_refresh: Some(it), .. } => {
            Request::RefreshSubscription(required(it.channel)?, it.token)
        }
        Command { rpc: Some(it), .. } => Request::Rpc(it.method, it.data),
        Command { refresh: Some(it), .. } => Request::Refresh(required(it.token)?),
        _ => Err(Disconnect::bad_request())?,
    })
}

/// In `subs`, an empty name stands for the personal channel.
impl From<client::ConnectRequest> for ConnectRequest {
    fn from(request: client::ConnectRequest) -> Self {
        let client::ConnectRequest { token, data, mut subs, name, version, headers } = request;
        let personal = subs.remove("").as_ref().and_then(resume);
        let deltas =
            subs.iter().filter(|(_, it)| it.delta == FOSSIL).map(|it| it.0.clone()).collect();
        let channels = subs.into_iter().map(|(name, it)| (name, resume(&it))).collect();
        Self { token, data, name, version, headers, channels, deltas, personal, ..Self::default() }
    }
}

fn resume(request: &client::SubscribeRequest) -> Option<Resume> {
    let since = || GivenPosition { offset: request.offset, epoch: request.epoch.clone() };
    request.recover.then(|| Resume { since: since(), is_required: request.flag & 2 != 0 })
}

/// Answers for the features that are left out, each as its SDK expects of a server without it.
fn refuse_unsupported(request: &client::SubscribeRequest) -> Result<(), Fault> {
    let error = match request.r#type {
        _ if !["", FOSSIL].contains(&request.delta.as_str()) => Err(Disconnect::bad_request())?,
        0 => return Ok(()),
        1..=3 => Error::permission_denied().because("map subscriptions are not supported"),
        _ => Error::not_available().because("shared polls are not supported"),
    };
    Err(error.into())
}

/// The one format of deltas.
const FOSSIL: &str = "fossil";
