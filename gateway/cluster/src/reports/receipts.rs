//! Clients' receipts, on the node that gets them and on those that they are forwarded to.
//!
//! A receipt for an event that this node knows is checked here, and only the outcome is told. Any
//! other is forwarded whole: this node may have started after the event, and a request's credentials
//! may not show all the channels that its user is in.

use std::collections::HashMap;

use doorbell_core::journal::{Entry, Kind};
use doorbell_core::online::User;
use doorbell_core::{EventId, Receipt, clock};
use doorbell_wire::schema::each;
use doorbell_wire::schema::reports::{self as schema, item};

use super::Reports;
use super::table::ReceiptResult;

/// How many ids have been forwarded in this tick. Anyone who has signed in can make up ids, and
/// every node has to read those that are forwarded.
#[derive(Default)]
pub struct Forwarded {
    in_all: usize,
    by_user: HashMap<User, usize>,
}

impl Reports {
    /// Takes a client's receipt. It is quick enough for a reactor.
    pub fn acknowledge(&self, Receipt { events, channels, user, client }: Receipt) {
        let (now, mut taken, mut rest) = (clock::steady_ms(), Vec::new(), Vec::new());
        for id in events {
            match self.table.lock().acknowledge(id, &channels, now) {
                ReceiptResult::Counted => taken.push(id),
                ReceiptResult::NotMember if client.is_none() => rest.push(id),
                ReceiptResult::Unknown if self.link.is_some() => rest.push(id),
                _ => {}
            }
        }
        if self.shared.journal.is_on() {
            taken.sort_unstable();
            taken.dedup();
            let entry = |id| Entry { client, event: Some(id), ..Entry::new(Kind::Acknowledged) };
            taken.into_iter().for_each(|id| self.shared.journal.add(&user, entry(id)));
        }
        if rest.is_empty() {
            return;
        }
        if self.link.is_none() {
            return self.pass_to_connections(&user, rest);
        }
        // Of a long replay, the last events are those that still wait.
        let allowed = self.forwarded.lock().allow(&user, rest.len());
        let events: Vec<_> = each(rest.drain(rest.len() - allowed..));
        let user = if client.is_none() { user.into() } else { String::new() };
        if allowed > 0 {
            self.table.lock().tell(item::Kind::Receipt(schema::Receipt { events, channels, user }));
        }
    }

    pub(super) fn take_forwarded(
        &self,
        schema::Receipt { events, channels, user }: schema::Receipt,
        now: u64,
    ) {
        let mut events: Vec<EventId> = each(events);
        events.retain(|&id| {
            self.table.lock().acknowledge(id, &channels, now) != ReceiptResult::Counted
        });
        if !user.is_empty() && !events.is_empty() {
            self.pass_to_connections(&user, events);
        }
    }

    fn pass_to_connections(&self, user: &str, events: Vec<EventId>) {
        self.shared.hub.acknowledge(&self.options.get().personal_channel(user), events);
    }
}

impl Forwarded {
    /// How many of `count` more ids a user may have forwarded.
    fn allow(&mut self, user: &User, count: usize) -> usize {
        let used = self.by_user.get(user).copied().unwrap_or_default();
        let allowed = count.min(USER_IDS_PER_TICK - used).min(IDS_PER_TICK - self.in_all);
        if allowed > 0 {
            self.in_all += allowed;
            self.by_user.insert(user.clone(), used + allowed);
        }
        allowed
    }
}

/// 40,000 a second.
const IDS_PER_TICK: usize = 2000;
const USER_IDS_PER_TICK: usize = 100;
