//! A look at one user's connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::limit::ITEM_BYTES;

/// A request that each of a user's connections describe itself. The request is posted like an
/// event, since only a connection's own reactor may look at the connection.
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

#[derive(Debug, Default)]
pub struct Findings {
    pub connections: Vec<Description>,
    /// Those that are not listed count too.
    pub count: u32,
}

/// What a backend may see of a connection. Its session's id and its `meta` are secrets.
#[derive(Debug, Default)]
pub struct Description {
    pub client: String,
    pub node: String,
    pub transport: String,
    pub protocol: String,
    /// Unix seconds. Zero is never.
    pub expires: u32,
    /// The start of what other clients are shown of it.
    pub info: String,
    pub channels: Vec<String>,
    /// Those that are not listed count too.
    pub channel_count: u32,
    /// Of the last event that it was given, in each channel where it keeps a position.
    pub offsets: BTreeMap<String, u64>,
    /// These four come from the journal. They are empty where that has forgotten the connect.
    pub sid: String,
    pub address: String,
    pub user_agent: String,
    pub since: u64,
}

impl Description {
    /// An upper estimate of the memory that it takes.
    pub fn footprint(&self) -> usize {
        let channels: usize = self.channels.iter().map(|name| 2 * (name.len() + ITEM_BYTES)).sum();
        channels + 12 * ITEM_BYTES
    }
}

/// The most connections that one node lists for a user. It is more tabs and devices than a person
/// has.
const LISTED_MAX: u32 = 100;
