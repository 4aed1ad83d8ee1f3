//! A question for one user's connections, and what they say of themselves.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;

use super::{Body, Hub};
use crate::protocol::ChannelName;

/// It travels as an event, since only a connection's own reactor may look at it.
pub struct Inquiry {
    findings: Arc<Mutex<Findings>>,
    /// Dropped with the last reference, which tells the asker that all have answered.
    _done: oneshot::Sender<()>,
}

impl Hub {
    /// Asks the connections on this node of the user whose personal channel this is.
    pub async fn inquire(&self, personal: &str) -> Findings {
        let (_done, done) = oneshot::channel();
        let findings = Arc::<Mutex<Findings>>::default();
        let inquiry = Arc::new(Inquiry { findings: findings.clone(), _done });
        self.post_to_user(personal, move || Body::Inquiry(inquiry.clone()));
        let complete = tokio::time::timeout(ANSWER_WAIT_MAX, done).await.is_ok();
        Findings { complete, ..std::mem::take(&mut findings.lock()) }
    }
}

impl Inquiry {
    /// Counts a connection, and calls `describe` if there is still room to list it.
    pub fn answer(&self, describe: impl FnOnce() -> Description) {
        let mut findings = self.findings.lock();
        findings.count += 1;
        if findings.count <= LISTED_MAX {
            drop(findings);
            let description = describe();
            self.findings.lock().connections.push(description);
        }
    }
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub connections: Vec<Description>,
    /// Those that are not listed count too.
    pub count: usize,
    /// Whether every reactor answered in time.
    pub complete: bool,
}

/// What an operator may see of a connection. Its session's id and its `meta` are secrets.
#[derive(Serialize)]
pub struct Description {
    pub client: String,
    pub transport: &'static str,
    pub protocol: &'static str,
    /// Unix seconds. Zero is never.
    pub expires: u32,
    /// The start of what other clients are shown of it.
    pub info: String,
    pub channels: Vec<Listening>,
    /// Those that are not listed count too.
    pub channel_count: usize,
}

#[derive(Serialize)]
pub struct Listening {
    pub name: ChannelName,
    /// Of the last event that it was given, where the subscription keeps a position.
    pub offset: Option<u64>,
}

/// More tabs and devices than a person has.
const LISTED_MAX: usize = 100;
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(1);
