//! What a broker's folder has to provide.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::{Position, Publish, Query, Retention, Revocation};
use futures_util::stream::BoxStream;
use url::Url;

#[async_trait]
pub trait Broker: Send + Sync {
    /// For logs, and to tell one broker from another. It holds no password.
    fn describe(&self) -> String;

    /// Connects and subscribes. What one connection sends to the first subject must arrive before
    /// what it sends to another afterwards.
    async fn connect(&self, subjects: &[String]) -> Result<Connected>;
}

pub struct Connected {
    pub connection: Arc<dyn Connection>,
    /// Present if the broker is an engine.
    pub store: Option<Arc<dyn Store>>,
    /// Each with the index of its subject. An error or an end is a break.
    pub messages: BoxStream<'static, Result<(usize, Bytes)>>,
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
    async fn append(&self, publish: &Publish, body: &[u8]) -> Result<Option<Position>>;

    /// The top, and the records that `query` selects, oldest first, unless they are too large.
    async fn read(&self, channel: &str, retention: Retention, query: Query) -> Result<Records>;

    async fn clear(&self, channel: &str) -> Result<()>;

    async fn add_revocation(&self, revocation: &Revocation, encoded: Vec<u8>) -> Result<()>;

    /// All that were added, but perhaps none that have run out by `now`.
    async fn revocations(&self, now: u64) -> Result<Vec<Vec<u8>>>;

    /// A call has failed or timed out.
    fn handle_failure(&self) {}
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
