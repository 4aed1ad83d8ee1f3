//! The `News` messages by which nodes share the work of reporting: receiving and sending them.

use doorbell_core::online::Message;
use doorbell_core::{Error, clock};
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::reports::item::Kind;
use doorbell_wire::schema::reports::{Id, Item, News, Outcome, UserMessage};
use prost::Message as _;

use super::view::{INTERVAL_MS, Node, View};
use super::{Reports, node_digest};
use crate::record;

impl Reports {
    pub(crate) fn receive(&self, sender: &str, mut news: News) {
        if !self.is_on() {
            return;
        }
        let (node, now, items) =
            (node_digest(sender), clock::steady_ms(), std::mem::take(&mut news.items));
        let (nodes, sent_through, keeper) =
            (&mut *self.nodes.lock(), news.sent_through, news.keeper);
        let (us, has_all) = (nodes.view.us, nodes.view.receive(node, news, now));
        self.table.lock().share = nodes.view.share();
        if keeper == us
            && self.shared.online.is_on()
            && nodes.kept_lists.should_ask(node, !has_all, now)
        {
            self.table.lock().tell(Kind::WantsListOf(node));
        }
        if nodes.kept_lists.has_come_back(node) {
            self.table.lock().tell(Kind::TookUsersOf(node));
        }

        let message = |user: String, message| {
            self.shared.online.handle_message(&self.shared.hub, &user, message, node < us, now)
        };
        for item in items.into_iter().filter_map(|item| item.kind) {
            match item {
                Kind::Receipt(receipt) => self.take_forwarded(receipt, now),
                _ if node == us => {}
                Kind::Arriving(UserMessage { user, since }) => {
                    message(user, Message::Arriving(since))
                }
                Kind::Leaving(UserMessage { user, since }) => {
                    message(user, Message::Leaving(since))
                }
                Kind::Held(UserMessage { user, since }) => message(user, Message::Held(since)),
                Kind::List(part) => nodes.kept_lists.receive(node, part, keeper == us),
                Kind::WantsListOf(of) if of == us => nodes.own_list.handle_request(node),
                Kind::TookUsersOf(of) => nodes.should_announce_users |= of == us,
                Kind::HandOver(it) if keeper == us => self.take_over(nodes, node, it),
                Kind::TookOverFrom(from) => nodes.is_taken_over |= from == us,
                item => {
                    // Another node has reported a user as offline. If she is still connected here,
                    // that node did not hear of it in time, so she is announced again.
                    if let Kind::Claim(claim) = &item
                        && claim.outcome() == Outcome::Offline
                    {
                        self.shared.online.arrive_again(&self.shared.hub, &claim.subject, now);
                    }
                    self.take_item(&nodes.view, node, item, now)
                }
            }
        }
        while node != us && self.table.lock().handle_sent(node, sent_through) {}
    }

    /// Takes what another node says of one entry of the table.
    fn take_item(&self, view: &View, node: Node, item: Kind, now: u64) {
        let table = &mut *self.table.lock();
        let resolve = |id: Option<Id>| table.resolve(id.unwrap_or_default().into(), view, now);
        match item {
            Kind::Progress(it) => _ = table.advance(resolve(it.id), it.outcome(), now),
            Kind::Question(id) => table.handle_question(resolve(Some(id)), node, now),
            Kind::Claim(claim) => table.handle_claim(resolve(claim.id), node, claim),
            Kind::Finished(id) => table.finish(resolve(Some(id))),
            Kind::Whole(report) => table.adopt(resolve(report.id), report.into()),
            _ => {}
        }
    }

    /// Sends what is to be told, if anything is or the time has come. With `must_arrive`, it
    /// completes only when the other nodes have it.
    pub(super) async fn send_news(&self, must_arrive: bool) -> Result<(), Error> {
        let (Some(link), now) = (&self.link, clock::steady_ms()) else { return Ok(()) };
        let all: Vec<_> = {
            let (nodes, mut table) = (&mut *self.nodes.lock(), self.table.lock());
            let (mut items, sent_through) =
                (table.news.replace(Vec::new()).unwrap_or_default(), table.sent_through());
            drop(table);
            items.extend(nodes.own_list.take_parts().into_iter().map(Kind::List));
            let (view, last) = (&nodes.view, &mut nodes.sent);
            let is_available = (last.is_available || view.has_met_nodes())
                && !self.shared.limits.health.is_draining();
            let is_same = (last.sent_through, last.is_available) == (sent_through, is_available);
            let is_recent =
                (last.time..last.time + INTERVAL_MS - Self::TICK.as_millis() as u64).contains(&now);
            if items.is_empty() && is_same && is_recent && !must_arrive {
                return Ok(());
            }
            (last.time, last.sent_through, last.is_available) = (now, sent_through, is_available);
            last.is_behind =
                view.is_behind(now) || view.has_silent_node(now) || !nodes.user_jobs.is_empty();
            last.keeper = view.keeper().unwrap_or(0);
            let number = |items| {
                last.number += 1;
                record::from_node(&self.shared.ids.node, Body::News(News { items, ..last.clone() }))
            };
            pack(items, link.message_bytes_max().min(2 * NEWS_BYTES) / 2)
                .into_iter()
                .map(number)
                .collect()
        };
        // Only an event that nearly filled a message by itself can be too large.
        let count = all.len();
        let fitting: Vec<_> =
            all.into_iter().filter_map(|it| link.check_size(it, 0).ok()).collect();
        let fit = (fitting.len() == count).then_some(()).ok_or_else(Error::limit_exceeded);
        match must_arrive {
            true => link.publish(&link.subjects.all_nodes, fitting).await.and(fit),
            false => link.announce(fitting).await,
        }
    }
}

/// Cuts items into runs of about `bytes` each. There is at least one run.
fn pack(items: Vec<Kind>, bytes: usize) -> Vec<Vec<Item>> {
    let (mut runs, mut used) = (vec![Vec::new()], 0);
    for item in items.into_iter().map(|kind| Item { kind: Some(kind) }) {
        if used > 0 && used + item.encoded_len() > bytes {
            (_, used) = (runs.push(Vec::new()), 0);
        }
        used += item.encoded_len();
        runs.last_mut().expect("there is a first").push(item);
    }
    runs
}

const NEWS_BYTES: usize = 256 * 1024;
