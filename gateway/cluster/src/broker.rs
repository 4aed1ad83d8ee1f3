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

    /// The servers that it has named besides those of the configuration, if it names any.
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
    /// An error or an end is a break.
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
    /// Gives `body` its position, keeps it if it is to be kept, and sends it to every node. A repeat
    /// is answered with the position of the first.
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Appended>;

    /// The top, and the records that `query` selects, oldest first, unless they are too large.
    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Records>;

    async fn clear(&self, channel: &str) -> Result<()>;

    /// Gives a history a new epoch, and keeps its events.
    async fn renew_epoch(&self, channel: &str, retention: Retention) -> Result<()>;

    /// The same for every history. Another node knows of it once it has called
    /// [`forget_cached`](Self::forget_cached).
    async fn renew_all_epochs(&self) -> Result<()>;

    async fn add_revocation(&self, revocation: &Revocation, encoded: Vec<u8>) -> Result<()>;

    /// All that were added, but perhaps none that have run out by `now`.
    async fn revocations(&self, now: u64) -> Result<Vec<Vec<u8>>>;

    /// Has the next call ask again for all that this remembers of the broker.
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
