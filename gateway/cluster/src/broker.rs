//! What a broker's folder has to provide.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::{Position, Publish, Query, Retention, Revocation};
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use url::Url;

#[async_trait]
pub trait Broker: Send + Sync {
    /// For logs, and to tell one broker from another. It holds no password.
    fn describe(&self) -> String;

    /// The other servers of the broker's cluster, which the broker has announced and the
    /// configuration does not list. `None` for a kind of broker that announces none.
    fn announced_servers(&self) -> Option<&Mutex<Vec<String>>> {
        None
    }

    /// Connects and subscribes. What one connection sends must arrive in order, on whichever of the
    /// subjects.
    async fn connect(&self, subjects: &[String]) -> Result<Connected>;
}

pub struct Connected {
    pub connection: Arc<dyn Connection>,
    /// Present if the broker is an engine.
    pub store: Option<Arc<dyn Store>>,
    pub server: Server,
    /// What arrives on the subscriptions. If this stream fails or ends, the link reconnects.
    pub messages: BoxStream<'static, Result<Incoming>>,
}

/// The one of a broker's servers that a connection is to.
#[derive(Clone, Default)]
pub struct Server {
    /// The same for all nodes on that server.
    pub id: String,
    /// Between the servers of a cluster, messages may be lost or overtaken without a word.
    pub is_clustered: bool,
    /// Whether the server has the messages once [`Connection::send`] completes.
    pub confirms: bool,
}

pub enum Incoming {
    /// The index of a subject, and what came on it.
    Message(usize, Bytes),
    /// The connection holds, but has missed something.
    Gap,
}

#[async_trait]
pub trait Connection: Send + Sync {
    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()>;

    /// Completes once the broker has answered on the connection that holds the subscriptions.
    async fn probe(&self) -> Result<()>;

    fn message_bytes_max(&self) -> usize;
}

/// What an engine keeps. An event is kept as a [record](crate::record).
#[async_trait]
pub trait Store: Send + Sync {
    /// Gives the event a position, stores it if its channel has history, and sends it to every
    /// node. A repeated publish is not sent again, and gets the position that the first one had.
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Appended>;

    /// Returns the history's latest position, and the records that `query` selects, oldest first.
    /// The records are `None` if they exceed `query.bytes_max`.
    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Records>;

    async fn clear(&self, channel: &str) -> Result<()>;

    /// Gives a history a new epoch, and keeps its events.
    async fn renew_epoch(&self, channel: &str, retention: Retention) -> Result<()>;

    /// Gives every history a new epoch. Another node sees the new epochs only after it has called
    /// [`forget_cached`](Self::forget_cached).
    async fn renew_all_epochs(&self) -> Result<()>;

    async fn add_revocation(&self, revocation: &Revocation, encoded: Vec<u8>) -> Result<()>;

    /// Returns the stored revocations, encoded. Those that have expired by `now` may be left out.
    async fn revocations(&self, now: u64) -> Result<Vec<Vec<u8>>>;

    /// Drops what this store has cached about the broker, so that the next call reads it again.
    fn forget_cached(&self);
}

#[derive(Default)]
pub struct Appended {
    /// Set if the event is in a history.
    pub position: Option<Position>,
    /// The record that is on its way to every node, unless the event was a repeat.
    pub sent: Option<Bytes>,
}

pub type Records = (Position, Option<Vec<Bytes>>);

/// Fails if `url` has a fragment, or an option that is not among the `honoured`. The client libraries
/// pass over the options that they do not know, and one of those may be what asks for TLS.
pub(crate) fn refuse_options(url: &Url, honoured: &[&str]) -> Result<()> {
    // What follows an unescaped mark in a password looks like an option, and must not be shown.
    let after_path = &url[url::Position::AfterPath..];
    ensure!(
        url.fragment().is_none() && !after_path.contains('@'),
        "the URL has a '#', or an '@' after a '?'; in a password, write %23, %3F and %40 for them"
    );
    match url.query_pairs().find(|(name, _)| !honoured.contains(&name.as_ref())) {
        Some((name, _)) => bail!("the URL's option {name:?} is not supported"),
        None => Ok(()),
    }
}

pub(crate) const HUNG_UP: &str = "the broker hung up";
