//! An operator's look at one user's connections.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use crate::ChannelName;

/// It is posted like an event, since only a connection's own reactor may look at the connection.
#[derive(Clone, Default)]
pub struct Lookup {
    pub findings: Arc<Mutex<Findings>>,
}

impl Lookup {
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

#[derive(Default)]
pub struct Findings {
    pub connections: Vec<Description>,
    /// Those that are not listed count too.
    pub count: usize,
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
