//! What a node does as time passes, and what it makes of the other nodes' news.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use doorbell_core::journal::{self, Kind as JournalKind};
use doorbell_core::online::{Message, Output, User};
use doorbell_core::options::Options;
use doorbell_core::{Error, EventId, clock};
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::reports::item::Kind;
use doorbell_wire::schema::reports::{Id, Item, News, Outcome, UserMessage};
use futures_util::FutureExt;
use prost::Message as _;
use tokio::task::spawn_blocking;

use super::table::Entry;
use super::view::{INTERVAL_MS, Node, View};
use super::{Reports, is_overfull, lists, meaning, node_digest};
use crate::record;

impl Reports {
    /// How often [`tick`](Self::tick) is to be called.
    pub const TICK: Duration = Duration::from_millis(50);

    /// Decides what is due, at once. The result tells the other nodes.
    pub fn tick(self: &Arc<Self>) -> impl Future<Output = ()> {
        *self.forwarded.lock() = Default::default();
        self.tend_lists();
        self.decide(clock::steady_ms());
        let last_number = self.table.lock().last_number();
        // A failure is a break in the link, which every node sees by the numbers of the news.
        self.send_news(false).map(move |_| {
            let has_dropped = self.dropped.load(Relaxed) > 0;
            self.announced.send_if_modified(|it| {
                std::mem::replace(it, last_number) != last_number || has_dropped
            });
        })
    }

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
                    // Her other node has not heard in time that she is still here.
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

    /// Whether this node's users would be forgotten if it died, but for its own file.
    pub fn needs_user_list_on_disk(&self) -> bool {
        self.shared.online.is_on() && !self.nodes.lock().own_list.is_kept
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

    /// Follows who has come and gone among the nodes. Whatever needs a whole list of users takes
    /// long, so it runs on a thread of its own.
    fn tend_lists(&self) {
        let (nodes, now) = (&mut *self.nodes.lock(), clock::steady_ms());
        for node in nodes.view.take_gone(now) {
            while self.table.lock().handle_gone(node) {}
            if let Some(list) = nodes.kept_lists.take(node) {
                let shared = self.shared.clone();
                let inherit = move |user: User| shared.online.inherit(&shared.hub, &user, now);
                nodes.user_jobs.push(spawn_blocking(move || {
                    lists::users(&list).into_iter().for_each(inherit)
                }));
            }
        }
        if std::mem::take(&mut nodes.should_announce_users) {
            let shared = self.shared.clone();
            let announce = move || shared.online.all_arrive_again(&shared.hub, now);
            nodes.user_jobs.push(spawn_blocking(announce));
        }
        nodes.user_jobs.retain(|job| !job.is_finished());

        let (keeper, shared) = (nodes.view.keeper(), self.shared.clone());
        self.table.lock().share = nodes.view.share();
        self.has_heir.store(keeper.is_some(), Relaxed);
        nodes.own_list.set_keeper(keeper.filter(|_| self.shared.online.is_on()));
        nodes.own_list.make_whole(move || shared.online.list(&shared.hub));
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
        let has_room = !is_overfull(&self.table.lock(), &options);
        let step = || online.handle_time(hub, now, has_room, |it| nodes.view.is_answered(it));
        (0..STEPS_PER_TICK).take_while(|_| step()).count();

        let outputs = online.take_outputs().into_iter();
        let changes: Vec<_> =
            outputs.filter_map(|(user, it)| self.act_on(user, it, &options, now)).collect();
        nodes.own_list.send_changes(&changes);
        let mut table = self.table.lock();
        if !nodes.own_list.is_kept {
            lists::parts(&changes).for_each(|part| table.unsaved.push(|| Kind::List(part)));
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
        let about = |since| UserMessage { user: user.to_string(), since };
        let mut table = self.table.lock();
        match output {
            Output::Holds(is_held) => return Some(lists::change(&user, is_held)),
            Output::Send(Message::Arriving(since)) => table.tell(Kind::Arriving(about(since))),
            Output::Send(Message::Leaving(since)) => table.tell(Kind::Leaving(about(since))),
            Output::Send(Message::Held(since)) => table.tell(Kind::Held(about(since))),
            Output::Report { is_online } => {
                let outcome = if is_online { Outcome::Online } else { Outcome::Offline };
                if options.reports.wants(meaning(outcome).0) {
                    table.report(Entry::new(&user, Bytes::new(), outcome, now), now);
                }
            }
            Output::Unreported => self.count_dropped(),
        }
        None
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
/// A few tens of milliseconds of the control plane.
const STEPS_PER_TICK: usize = 32 * 1024;
