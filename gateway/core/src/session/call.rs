//! What a session needs others to do for it, because it is costly or has to wait.

use futures_util::future::BoxFuture;

use super::{Continuation, Message, Requests};
use crate::headers::{Headers, PackedHeaders};
use crate::hub::ChannelId;
use crate::json::payload;
use crate::limit::{Charge, Reservation};
use crate::options::Proxy;
use crate::{
    Claims, Disconnect, Error, Event, Fault, Forward, HistoryRequest, Page, Payload, Publish,
    Query, Receipt, Retention, TokenError, UserCommand,
};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Carries out the calls of sessions. No method may block.
pub trait Services: Send + Sync {
    /// `now` is when the call was made, in Unix seconds. However long it then waits is our delay,
    /// and must not expire a token.
    fn start(&self, call: Call, now: u64) -> Progress;

    /// Has a join or a leave told to the channel's members.
    fn announce(&self, event: Event);

    fn acknowledge(&self, receipt: Receipt);

    /// Takes a message to a connection of any node, behind those that were given before it. If it
    /// cannot be sent, `bounce` is delivered instead, which is for a connection of this node.
    fn forward(&self, message: Forward, bounce: Option<Forward>);

    /// The ids of the other nodes that were in reach a moment ago.
    fn other_nodes(&self) -> Arc<BTreeSet<String>>;
}

/// How far a call has come.
pub enum Progress {
    Done(CallResult),
    /// The next step is to run on a worker.
    Compute(Box<dyn FnOnce() -> Progress + Send>),
    /// The next step is to run on the control plane, so that a slow backend holds no worker.
    Await(BoxFuture<'static, Progress>),
}

pub enum Call {
    VerifyToken(TokenKind, String),
    CheckSession(Box<SiteCall>),
    Webhook(Box<WebhookCall>),
    /// Reads where each channel stands, with at most so many bytes of replay for each.
    ReadPositions(Vec<PositionRead>, usize),
    Publish(Publish),
    Presence(String),
    PresenceStats(String),
    History(Box<HistoryRequest>),
    Command(Box<UserCommand>),
}

pub enum CallResult {
    /// For [`Effect::Decode`](super::Effect): the requests, and the charge for their memory.
    Requests(Result<(Requests, Charge), Disconnect>),
    Token(Verified),
    Site(SiteAnswer),
    /// For a webhook.
    Backend(BackendResult),
    Positions(PagesRead),
    /// For a publish, presence or history.
    Reply(Result<Reply, Error>),
    CommandSent,
    /// For a call that the session has not been waiting for.
    Concurrent(Box<Continuation>, Box<CallResult>),
}

/// A message for the client, and the memory that is set aside for it.
pub type Reply = (Message, Option<Reservation>);
pub type PagesRead = Result<(Vec<ChannelPage>, Option<Reservation>), Error>;
pub type Verified = Result<Box<Claims>, TokenError>;
/// `None` if the backend gave no result. A failure to get any answer is an internal error.
pub type BackendResult = Result<Option<Box<Granted>>, Fault>;

#[derive(Clone, Copy, PartialEq)]
pub enum TokenKind {
    Connection,
    Subscription,
}

/// Asks the site whose a browser's cookies are.
pub struct SiteCall {
    pub headers: PackedHeaders,
    pub client: String,
    /// Empty until the client has signed in.
    pub user: String,
}

pub enum SiteAnswer {
    SignedIn(Box<Claims>),
    /// The cookies are nobody's.
    Refused,
    Unavailable,
}

/// What a webhook is asked about a client. Each kind of webhook uses some of the fields.
#[derive(Default)]
pub struct WebhookCall {
    pub kind: WebhookKind,
    pub proxy: Proxy,
    pub client: String,
    pub transport: &'static str,
    pub encoding: &'static str,
    /// Absent only on connect.
    pub user: Option<String>,
    pub name: String,
    pub version: String,
    pub channel: String,
    pub channels: Vec<String>,
    pub method: String,
    pub data: Payload,
    pub meta: Payload,
    pub headers: Headers,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum WebhookKind {
    #[default]
    Connect,
    Refresh,
    Subscribe,
    SubRefresh,
    Publish,
    Rpc,
}

/// A backend's answer.
#[derive(Default)]
pub struct Granted {
    pub claims: Claims,
    pub is_expired: bool,
    /// For a publish: all of the content but its data, which is in `claims`.
    pub content: crate::Content,
}

/// What to read of one channel that a session has just joined.
pub struct PositionRead {
    pub id: ChannelId,
    pub channel: String,
    pub retention: Retention,
    pub query: Query,
    /// If `query` is for a replay, the epoch that the client was in.
    pub epoch: Option<String>,
    /// If set, only the newest event that matches it is wanted, among those that `query` reaches.
    pub filter: Option<crate::TagFilter>,
}

pub struct ChannelPage {
    pub page: Page,
    /// The hub's events that are numbered below this came before the reading.
    pub sequence: u64,
}

impl WebhookCall {
    /// What the request calls its encoding, and then its `data` and its `b64data`.
    pub fn encoded_data(&self) -> (&'static str, Payload, String) {
        match self.proxy.binary_encoding {
            true => ("binary", Payload::new(), payload::to_base64(&self.data)),
            false => ("json", self.data.clone(), String::new()),
        }
    }
}

impl WebhookKind {
    /// Whether the webhook is asked to extend a grant. A failed call extends the grant for a while,
    /// so an HTTP status that means "no" must not count as a failure.
    pub fn is_refresh(self) -> bool {
        matches!(self, Self::Refresh | Self::SubRefresh)
    }
}

impl Call {
    /// The memory that the call holds for its client while it waits.
    pub fn footprint(&self) -> usize {
        match self {
            Self::VerifyToken(_, token) => TASK_BYTES + token.len(),
            // The headers are held packed, parsed and as the request.
            Self::CheckSession(call) => TASK_BYTES + 3 * call.headers.0.len(),
            Self::Webhook(_) => TASK_BYTES,
            _ => 0,
        }
    }
}

/// A task that waits for a backend.
const TASK_BYTES: usize = 2048;
