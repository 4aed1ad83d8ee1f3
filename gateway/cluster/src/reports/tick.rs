//! What a node does twenty times a second: it decides the reports that are due, and takes over the
//! work of nodes that are gone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use doorbell_core::journal::{self, Kind as JournalKind};
use doorbell_core::online::{Message, Output, User};
use doorbell_core::options::Options;
use doorbell_core::{EventId, clock};
use doorbell_wire::schema::reports::item::Kind;
use doorbell_wire::schema::reports::{Outcome, UserMessage};
use futures_util::FutureExt;
use tokio::task::spawn_blocking;

use super::entry::Entry;
use super::{Reports, is_overfull, lists, meaning};

impl Reports {
    /// How often [`tick`](Self::tick) is to be called.
    pub const TICK: Duration = Duration::from_millis(50);

    /// Decides the reports that are due, before it returns. The returned future sends the news of
    /// that to the other nodes.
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
}

/// A few tens of milliseconds of the control plane.
const STEPS_PER_TICK: usize = 32 * 1024;
