//! What is known of users, between the core's form and the API's. Nodes use the API's form too.

use doorbell_core::hub::Findings;
use doorbell_core::journal::{self, Details, Entry, Excerpt, Kind};
use doorbell_core::{EventId, NodeEntries, UserStatus};

use crate::schema::{api, each, handover};

impl From<UserStatus> for api::UserStatus {
    fn from(UserStatus { connections, last_seen }: UserStatus) -> Self {
        Self { online: connections > 0, connections, last_seen }
    }
}

impl From<api::UserStatus> for UserStatus {
    fn from(api::UserStatus { connections, last_seen, .. }: api::UserStatus) -> Self {
        Self { connections, last_seen }
    }
}

impl From<Findings> for api::ConnectionsResult {
    fn from(Findings { connections, count }: Findings) -> Self {
        Self { connections: each(connections), count, partial: false }
    }
}

impl From<api::ConnectionsResult> for Findings {
    fn from(api::ConnectionsResult { connections, count, .. }: api::ConnectionsResult) -> Self {
        Self { connections: each(connections), count }
    }
}

impl From<NodeEntries> for api::JournalResult {
    fn from(Excerpt { entries, complete_since }: NodeEntries) -> Self {
        let entry = |(node, entry): (String, Entry)| api::JournalEntry { node, ..entry.into() };
        let entries = entries.into_iter().map(entry).collect();
        Self { entries, complete_since: journal::seconds(complete_since), partial: false }
    }
}

impl From<api::JournalResult> for NodeEntries {
    fn from(result: api::JournalResult) -> Self {
        let entry = |it: api::JournalEntry| Some((it.node.clone(), read(it, "")?));
        let entries = result.entries.into_iter().filter_map(entry).collect();
        Self { entries, complete_since: microseconds(result.complete_since) }
    }
}

impl From<Entry> for api::JournalEntry {
    fn from(Entry { time, kind, client, event, offset, code, details }: Entry) -> Self {
        let details = details.unwrap_or_default();
        Self {
            time: journal::seconds(time),
            node: String::new(),
            kind: kind.name().into(),
            client: client.map(|client| client.to_string()).unwrap_or_default(),
            event: EventId::text(event),
            code,
            reason: details.reason.into(),
            channel: details.channel.into(),
            offset,
            transport: details.transport.into(),
            address: details.address.map(|address| address.to_string()).unwrap_or_default(),
            user_agent: details.user_agent.into(),
        }
    }
}

impl From<Excerpt<(u64, Entry)>> for handover::JournalRing {
    fn from(Excerpt { entries, complete_since }: Excerpt<(u64, Entry)>) -> Self {
        let entry = |(user, entry): (u64, Entry)| {
            let sid = entry.details.as_ref().map_or("", |details| &details.sid).into();
            handover::JournalEntry { user, entry: Some(entry.into()), sid }
        };
        Self {
            entries: entries.into_iter().map(entry).collect(),
            complete_since,
            ..Self::default()
        }
    }
}

impl From<handover::JournalRing> for Excerpt<(u64, Entry)> {
    fn from(ring: handover::JournalRing) -> Self {
        let entry = |it: handover::JournalEntry| Some((it.user, read(it.entry?, &it.sid)?));
        let entries = ring.entries.into_iter().filter_map(entry).collect();
        Self { entries, complete_since: ring.complete_since }
    }
}

/// `None` if it is of a kind that is unknown here.
fn read(it: api::JournalEntry, sid: &str) -> Option<Entry> {
    let details = Details {
        reason: it.reason.into(),
        channel: it.channel.into(),
        transport: it.transport.into(),
        address: it.address.parse().ok(),
        user_agent: it.user_agent.into(),
        sid: sid.into(),
    };
    Some(Entry {
        time: microseconds(it.time),
        kind: Kind::named(&it.kind)?,
        client: it.client.parse().ok(),
        event: EventId::parse(&it.event),
        offset: it.offset,
        code: it.code,
        details: (details != Details::default()).then(|| details.into()),
    })
}

fn microseconds(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}
