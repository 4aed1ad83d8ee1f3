//! What a node does as time passes, and what it makes of the other nodes' news.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use doorbell_core::journal::{self, Kind as JournalKind};
use doorbell_core::online::{Output, User, Word};
use doorbell_core::options::Options;
use doorbell_core::{Error, EventId, clock};
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::reports::item::Kind;
use doorbell_wire::schema::reports::{Id, Item, News, Outcome, Receipt, UserWord};
use prost::Message;
use tokio::task::spawn_blocking;

use super::table::{Entry, Taken};
use super::view::{INTERVAL_MS, Node};
use super::{Reports, lists, meaning, node_digest};
use crate::record;

impl Reports {
    /// How often [`tick`](Self::tick) is to be called.
    pub const TICK: Duration = Duration::from_millis(50);

    /// Decides what is due, and tells the other nodes.
    pub async fn tick(self: &Arc<Self>) {
        self.tend_lists().await;
        self.decide(clock::unix_ms());
        let last_number = self.table.lock().last_number();
        // A failure is a break in the link, which every node sees by the numbers of the news.
        let _ = self.send_news(false).await;
        let has_dropped = self.dropped.load(Relaxed) > 0;
        self.announced.send_if_modified(|it| {
            std::mem::replace(it, last_number) != last_number || has_dropped
        });
    }

    /// Hands all that is unfinished to the other nodes, as this one stops for good. Returns whether
    /// one of them has it now.
    pub async fn leave(self: &Arc<Self>) -> bool {
        self.tick().await;
        let mut is_taken = self.has_heir();
        for page in self.pages() {
            if !is_taken {
                break;
            }
            page.into_iter().for_each(|report| self.table.lock().tell(Kind::Whole(report)));
            is_taken = self.send_news(true).await.is_ok();
        }
        while is_taken && self.nodes.lock().own_list.has_parts() {
            is_taken = self.send_news(true).await.is_ok();
        }
        self.nodes.lock().sent.has_left = true;
        self.send_news(true).await.is_ok() && is_taken && !self.is_list_unkept()
    }

    pub(crate) fn receive(&self, sender: &str, mut news: News) {
        if !self.is_on() {
            return;
        }
        let (node, now, items) =
            (node_digest(sender), clock::unix_ms(), std::mem::take(&mut news.items));
        let (nodes, sent_through, keeper) =
            (&mut *self.nodes.lock(), news.sent_through, news.keeper);
        let (us, has_all) = (nodes.view.us, nodes.view.receive(node, news, now));
        self.table.lock().share = nodes.view.share();
        if keeper == us && nodes.kept_lists.should_ask(node, !has_all, now) {
            self.table.lock().tell(Kind::WantsListOf(node));
        }
        if nodes.kept_lists.has_come_back(node) {
            self.table.lock().tell(Kind::TookUsersOf(node));
        }

        let word = |user: String, word| {
            self.shared.online.handle_word(&self.shared.hub, &user, word, node < us, now)
        };
        for item in items.into_iter().filter_map(|item| item.kind) {
            match item {
                Kind::Receipt(receipt) => self.take_receipt(receipt, now),
                _ if node == us => {}
                Kind::Arriving(UserWord { user, since }) => word(user, Word::Arriving(since)),
                Kind::Leaving(UserWord { user, since }) => word(user, Word::Leaving(since)),
                Kind::Held(UserWord { user, .. }) => word(user, Word::Held),
                Kind::List(part) => nodes.kept_lists.receive(node, part, keeper == us),
                Kind::WantsListOf(of) if of == us => nodes.own_list.handle_request(node),
                Kind::TookUsersOf(of) => nodes.was_taken_for_dead |= of == us,
                item => self.take_item(node, item, now),
            }
        }
        while node != us && self.table.lock().handle_sent(node, sent_through) {}
    }

    /// Whether this node's users would be forgotten if it died, but for its own file.
    pub fn is_list_unkept(&self) -> bool {
        self.shared.online.is_on() && !self.nodes.lock().own_list.is_kept
    }

    /// Takes what another node says of one entry of the table.
    fn take_item(&self, node: Node, item: Kind, now: u64) {
        let table = &mut *self.table.lock();
        let resolve = |id: Option<Id>| table.resolve(id.unwrap_or_default().into());
        match item {
            Kind::Progress(it) => _ = table.advance(resolve(it.id), it.outcome(), now),
            Kind::Question(id) => table.handle_question(resolve(Some(id)), node, now),
            Kind::Claim(claim) => table.handle_claim(resolve(claim.id), node, claim),
            Kind::Finished(id) => table.finish(resolve(Some(id))),
            Kind::Whole(report) => table.adopt(resolve(report.id), report.into()),
            _ => {}
        }
    }

    fn take_receipt(&self, Receipt { events, channels, user }: Receipt, now: u64) {
        let mut events: Vec<EventId> = events.into_iter().map(Into::into).collect();
        events.retain(|&id| self.table.lock().acknowledge(id, &channels, now) != Taken::Yes);
        if !user.is_empty() && !events.is_empty() {
            self.shared.hub.acknowledge(&self.options.get().personal_channel(&user), events);
        }
    }

    /// Does what needs a whole list of users. That takes long, so it runs on a thread of its own.
    async fn tend_lists(self: &Arc<Self>) {
        let (inherited, is_wanted, was_taken_for_dead) = {
            let nodes = &mut *self.nodes.lock();
            let gone = nodes.view.take_gone(clock::unix_ms());
            gone.iter().for_each(|&node| while self.table.lock().handle_gone(node) {});
            self.table.lock().share = nodes.view.share();
            self.has_heir.store(nodes.view.keeper().is_some(), Relaxed);
            nodes.own_list.set_keeper(nodes.view.keeper().filter(|_| self.shared.online.is_on()));
            let inherited: Vec<_> =
                gone.into_iter().filter_map(|it| nodes.kept_lists.take(it)).collect();
            (inherited, nodes.own_list.is_wanted, std::mem::take(&mut nodes.was_taken_for_dead))
        };
        if inherited.is_empty() && !is_wanted && !was_taken_for_dead {
            return;
        }
        let shared = self.shared.clone();
        let listing = spawn_blocking(move || {
            let (online, hub, now) = (&shared.online, &shared.hub, clock::unix_ms());
            inherited
                .iter()
                .flat_map(|it| lists::users(it))
                .for_each(|it| online.inherit(hub, &it, now));
            if was_taken_for_dead {
                online.list(hub).iter().for_each(|user| online.arrive_again(hub, user, now));
            }
            is_wanted.then(|| online.list(hub))
        });
        if let Ok(Some(users)) = listing.await {
            self.nodes.lock().own_list.send_whole(users);
        }
    }

    pub(super) fn decide(&self, now: u64) {
        let (options, nodes) = (self.options.get(), &mut *self.nodes.lock());
        let (online, hub) = (&self.shared.online, &self.shared.hub);
        let step = || {
            let mut claimed = None;
            let decide = |id, entry: &Entry| {
                claimed =
                    entry.decided.is_none().then(|| (id, entry.subject.clone(), entry.outcome));
                // A report that has been made stays, even if the options have changed since.
                entry.decided.is_some() || options.reports.wants(meaning(entry.outcome).0)
            };
            let has_stepped = self.table.lock().handle_time(&nodes.view, now, decide);
            claimed.inspect(|(id, channel, outcome)| self.count(*id, channel, *outcome, &options));
            has_stepped
        };
        (0..STEPS_PER_TICK).take_while(|_| step()).count();
        let step = || online.handle_time(hub, now, |asked| nodes.view.is_answered(asked));
        (0..STEPS_PER_TICK).take_while(|_| step()).count();

        let outputs = online.take_outputs().into_iter();
        let changes: Vec<_> =
            outputs.filter_map(|(user, it)| self.act_on(user, it, &options, now)).collect();
        nodes.own_list.send_changes(&changes);
        let mut table = self.table.lock();
        if let Some(unsaved) = table.unsaved.as_mut().filter(|_| !nodes.own_list.is_kept) {
            unsaved.extend(lists::parts(&changes).map(Kind::List));
        }
        self.metrics.report_nodes.set(table.share.count as i64);
        self.metrics.report_bytes.set(table.bytes as i64);
        self.metrics.reports_waiting.set(table.own_claims as i64);
    }

    /// Notes what this node has decided of an event.
    fn count(&self, id: EventId, channel: &str, outcome: Outcome, options: &Options) {
        let Some(reason) = meaning(outcome).1 else {
            self.metrics.events_acknowledged.inc();
            return;
        };
        self.metrics.events_undelivered.inc();
        let entry =
            journal::Entry { event: Some(id), ..journal::Entry::new(JournalKind::Undelivered) };
        self.shared
            .journal
            .add(options.owner(channel).unwrap_or_default(), entry.because(0, reason));
    }

    /// Returns the change to this node's list of users, if `output` is one.
    fn act_on(&self, user: User, output: Output, options: &Options, now: u64) -> Option<String> {
        let about = |since| UserWord { user: user.to_string(), since };
        let mut table = self.table.lock();
        match output {
            Output::Holds(is_held) => return Some(lists::change(&user, is_held)),
            Output::Say(Word::Arriving(since)) => table.tell(Kind::Arriving(about(since))),
            Output::Say(Word::Leaving(since)) => table.tell(Kind::Leaving(about(since))),
            Output::Say(Word::Held) => table.tell(Kind::Held(about(0))),
            Output::Report { is_online } => {
                let outcome = if is_online { Outcome::Online } else { Outcome::Offline };
                match options.reports.wants(meaning(outcome).0) {
                    true if table.bytes > options.limits.report_bytes / 4 * 5 => {
                        self.count_dropped()
                    }
                    true => table.report(Entry::new(&user, Bytes::new(), outcome, now), now),
                    false => {}
                }
            }
        }
        None
    }

    /// Sends what is to be told, if anything is or the time has come. With `must_arrive`, it
    /// completes only when the other nodes have it.
    async fn send_news(&self, must_arrive: bool) -> Result<(), Error> {
        let (Some(link), now) = (&self.link, clock::unix_ms()) else { return Ok(()) };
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
            (last.is_behind, last.keeper) =
                (view.is_behind(now), nodes.own_list.keeper().unwrap_or(0));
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
pub(super) fn pack(items: Vec<Kind>, bytes: usize) -> Vec<Vec<Item>> {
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

pub(super) const NEWS_BYTES: usize = 256 * 1024;
/// A few tens of milliseconds of the control plane.
const STEPS_PER_TICK: usize = 32 * 1024;
