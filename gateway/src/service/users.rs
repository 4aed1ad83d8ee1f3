//! What this node knows of a user: her connections, and her entries in the journal.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use doorbell_core::hub::Lookup;
use doorbell_core::journal::{self, Entry, Excerpt, Kind};
use doorbell_core::options::Options;
use doorbell_core::session::Shared;
use doorbell_core::{Error, Report, UserStatus};
use tokio::time::timeout;

pub fn status(shared: &Shared, options: &Options, users: Vec<String>) -> Report {
    let status = |user: String| {
        let connections = shared.hub.connections(&options.personal_channel(&user));
        let is_seen_now = connections > 0 && shared.journal.is_on();
        let last_seen =
            if is_seen_now { Some(journal::now()) } else { shared.journal.last_seen(&user) };
        (
            user,
            UserStatus { connections, last_seen: journal::seconds(last_seen.unwrap_or(0)) as u64 },
        )
    };
    Report { users: users.into_iter().map(status).collect(), ..Report::default() }
}

pub async fn connections(
    shared: Arc<Shared>,
    options: Arc<Options>,
    user: String,
    node: String,
) -> Result<Report, Error> {
    let lookup = Lookup::default();
    let done = shared.hub.look_up(&options.personal_channel(&user), lookup.clone());
    let busy = |_| Error::internal().because("the node is too busy to list the connections");
    let _ = timeout(LOOKUP_WAIT_MAX, done).await.map_err(busy)?;
    let mut found = std::mem::take(&mut *lookup.findings.lock());
    found.connections.iter_mut().for_each(|connection| connection.node.clone_from(&node));

    for entry in shared.journal.read(&user, |entry| entry.kind == Kind::Connected).entries {
        let (client, details) =
            (entry.client.unwrap_or_default().to_string(), entry.details.unwrap_or_default());
        if let Some(it) = found.connections.iter_mut().find(|it| it.client == client) {
            it.since = journal::seconds(entry.time) as u64;
            it.address = details.address.map(|address| address.to_string()).unwrap_or_default();
            (it.sid, it.user_agent) = (details.sid.into(), details.user_agent.into());
        }
    }
    Ok(Report { connections: found, ..Report::default() })
}

/// `since` is in Unix seconds.
pub fn journal(shared: &Shared, user: &str, since: f64, node: &str) -> Report {
    // Many languages count in milliseconds.
    let since = if since >= 1e12 { since / 1000.0 } else { since };
    let Excerpt { entries, complete_since } =
        shared.journal.read(user, |it| journal::seconds(it.time) >= since);
    let entries = entries.into_iter().map(|entry| (node.to_owned(), entry)).collect();
    Report { journal: Excerpt { entries, complete_since }, ..Report::default() }
}

/// Sorts the entries of all nodes by time. The node that notes an event as published may hear it a
/// moment after another has written it, so that entry is dated back.
pub fn put_in_order(entries: &mut [(String, Entry)]) {
    entries.sort_by_key(|(_, entry)| entry.time);
    let mut first_written = HashMap::new();
    for (_, entry) in entries.iter_mut().filter(|(_, it)| it.event.is_some() || it.offset > 0) {
        let key = (entry.event, entry.offset);
        match entry.kind {
            Kind::Written if entry.details.is_none() => {
                _ = first_written.entry(key).or_insert(entry.time)
            }
            Kind::Published => {
                let written =
                    first_written.get(&key).filter(|&&time| time + SKEW_MICROSECONDS > entry.time);
                entry.time = written.copied().unwrap_or(entry.time);
            }
            _ => {}
        }
    }
    entries.sort_by_key(|(_, entry)| (entry.time, entry.kind != Kind::Published));
}

/// An offset that comes up again after this is of another history.
const SKEW_MICROSECONDS: u64 = 5_000_000;
const LOOKUP_WAIT_MAX: Duration = Duration::from_secs(1);
