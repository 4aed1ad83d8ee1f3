//! Deciding what the backend is told: what became of each event that needs a receipt, and who is
//! online. Sending and saving the reports is left to the caller.
//!
//! Nodes elect nobody for this. Each sends [news](news) to all, and from that each works out its
//! [share](view) of the [table](table), and whose [list of users](lists) it keeps. A node that is
//! alone runs the same code with nobody to ask. Times are Unix milliseconds.

mod entry;
mod ids;
mod leaving;
mod lists;
mod news;
mod receipts;
mod saving;
mod table;
mod tick;
mod view;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytes::Bytes;
use doorbell_core::hub::{Observation, Observer};
use doorbell_core::journal::{self, Kind};
use doorbell_core::online::Online;
use doorbell_core::options::{ChannelOptions, Current, Options, ReportKind};
use doorbell_core::session::Shared;
use doorbell_core::{
    ChannelName, Error, Event, EventId, Publish, channel_digest, clock, throttled,
};
use doorbell_wire::schema::reports::{self as schema, Outcome};
use entry::Entry;
use ids::DerivedIds;
use lists::{KeptLists, OwnList};
use parking_lot::Mutex;
use table::Table;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use view::View;

use crate::{Link, Metrics};

pub struct Reports {
    shared: Arc<Shared>,
    options: Current<Options>,
    link: Option<Arc<Link>>,
    metrics: Arc<Metrics>,
    /// Reactors take this lock, and so does the hub while it holds its own locks. To avoid a
    /// deadlock, take no other lock while holding it.
    table: Mutex<Table>,
    /// For the control plane alone.
    nodes: Mutex<Nodes>,
    derived_ids: Mutex<DerivedIds>,
    forwarded: Mutex<receipts::Forwarded>,
    /// The hub calls this listener until it is dropped.
    listener: Mutex<Option<Arc<dyn Observer>>>,
    /// The other nodes have been told of our claims up to this number, so those may be sent.
    announced: watch::Sender<u64>,
    /// Reports that were never made, and that the backend has yet to be told of.
    dropped: AtomicU64,
    /// Another node is known that would report for this one.
    has_heir: AtomicBool,
}

struct Nodes {
    view: View,
    own_list: OwnList,
    kept_lists: KeptLists,
    /// Our latest news, without the items.
    sent: schema::News,
    /// The backend may take this node's users for offline.
    should_announce_users: bool,
    /// The threads that take other nodes' users over, or have ours arrive again.
    user_jobs: Vec<JoinHandle<()>>,
    /// This node is stopping, and its keeper has said that it has everything.
    is_taken_over: bool,
}

/// What the backend is told of one event or user.
pub struct Report {
    /// The event's, or else the report's own.
    pub id: EventId,
    pub kind: ReportKind,
    /// The event's channel, or else the user.
    pub subject: ChannelName,
    pub data: Bytes,
    /// Why an event was not delivered.
    pub reason: Option<&'static str>,
    /// Unix milliseconds.
    pub time: u64,
}

/// The oldest reports that this node has to send.
pub struct Batch {
    pub reports: Vec<Report>,
    pub dropped: u64,
    last_number: u64,
}

struct Listener(std::sync::Weak<Reports>);

impl Reports {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        options: &Current<Options>,
        link: Option<Arc<Link>>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let us = node_digest(&shared.ids.node);
        let (view, mut table) = (View::new(us, link.is_some()), Table::new(us, link.is_some()));
        table.share = view.share();
        let (own_list, kept_lists, sent, should_announce_users, user_jobs, is_taken_over) =
            Default::default();
        let reports = Arc::new(Self {
            shared: shared.clone(),
            options: options.clone(),
            link,
            metrics,
            table: table.into(),
            nodes: Nodes {
                view,
                own_list,
                kept_lists,
                sent,
                should_announce_users,
                user_jobs,
                is_taken_over,
            }
            .into(),
            derived_ids: Mutex::default(),
            forwarded: Mutex::default(),
            listener: Mutex::default(),
            announced: watch::Sender::new(0),
            dropped: 0.into(),
            has_heir: false.into(),
        });
        reports.configure();
        reports
    }

    /// To be called when the options have changed.
    pub fn follow_options(self: &Arc<Self>) {
        let knew_users = self.shared.online.is_on();
        self.configure();
        if !knew_users {
            self.announce_users();
        }
    }

    /// Reports the users who connected before anyone kept track of who is online.
    pub fn announce_users(&self) {
        if self.shared.online.is_on() {
            self.shared.online.forget_held();
            self.nodes.lock().should_announce_users = true;
        }
    }

    fn configure(self: &Arc<Self>) {
        let (options, mut listener) = (self.options.get(), self.listener.lock());
        let kinds = [ReportKind::Online, ReportKind::Offline];
        let asking_ms = if self.link.is_some() { Online::ANSWER_MS } else { 0 };
        let away_ms = (options.reports.offline_after.as_millis() as u64).saturating_sub(asking_ms);
        self.shared
            .online
            .configure(kinds.iter().any(|&it| options.reports.wants(it)).then_some(away_ms));

        let has_receipts = options.channel.all().any(ChannelOptions::has_receipts);
        if !has_receipts && !self.shared.journal.is_on() {
            *listener = None;
        } else if listener.is_none() {
            self.shared.hub.observe(listener.insert(Arc::new(Listener(Arc::downgrade(self)))));
        }
    }

    /// Whether [`tick`](Self::tick) has anything to do.
    pub fn is_on(&self) -> bool {
        self.listener.lock().is_some() || self.shared.online.is_on() || self.table.lock().bytes > 0
    }

    /// Whether another node would report for this one if it died.
    pub fn has_heir(&self) -> bool {
        self.has_heir.load(Relaxed)
    }

    /// Fails if no more events that need a receipt should be published.
    pub fn check_room(&self) -> Result<(), Error> {
        let cause = "this node is at limits.report_bytes, so it can wait for no more receipts";
        let limit = self.options.get().limits.report_bytes;
        match self.table.lock().bytes < limit {
            true => Ok(()),
            false => Err(Error::internal().because(cause)),
        }
    }

    /// Makes sure of a report for an event that the broker has taken, even if no node hears it.
    pub fn expect(&self, publish: &Publish) {
        let (id, data) =
            (publish.id.filter(|_| self.link.is_some()), &publish.content.publication.data);
        if let Some(id) = id
            && let Some(entry) = self.entry(&publish.channel, data, false, &self.options.get())
        {
            self.table.lock().expect(id, entry, clock::steady_ms());
        }
    }

    /// Waits until there is something to send. The batch has about `bytes` of reports at most, and
    /// at least one if there is one.
    pub async fn next_batch(&self, bytes: usize) -> Batch {
        let mut announced = self.announced.subscribe();
        loop {
            let batch = self.batch(*announced.borrow_and_update(), bytes);
            if !batch.reports.is_empty() || batch.dropped > 0 {
                return batch;
            }
            let _ = announced.changed().await;
        }
    }

    /// The backend has taken a batch.
    pub fn confirm(&self, batch: &Batch) {
        let us = node_digest(&self.shared.ids.node);
        while self.table.lock().handle_sent(us, batch.last_number) {}
        self.dropped.fetch_sub(batch.dropped, Relaxed);
    }

    /// How many reports this node has to send.
    pub fn waiting(&self) -> usize {
        self.table.lock().own_claims
    }

    /// `order` is that of the last heartbeat before the event, or zero if there has been none.
    pub(crate) fn derive_id(&self, publish: &Publish, order: u64) -> EventId {
        self.derived_ids.lock().next(publish, if order == 0 { journal::now() } else { order })
    }

    fn batch(&self, through: u64, mut bytes: usize) -> Batch {
        let mut batch =
            Batch { reports: Vec::new(), dropped: self.dropped.load(Relaxed), last_number: 0 };
        for (number, id, entry) in self.table.lock().queue(through) {
            if entry.footprint() > bytes && !batch.reports.is_empty() {
                break;
            }
            (bytes, batch.last_number) = (bytes.saturating_sub(entry.footprint()), number);
            let ((kind, reason), time) =
                (meaning(entry.outcome), clock::unix_ms_of(entry.decided.unwrap_or_default()));
            let (subject, data) = (entry.subject.clone(), entry.data.clone());
            batch.reports.push(Report { id, kind, subject, data, reason, time });
        }
        batch
    }

    /// Called under the lock of the event's shard.
    fn hear(&self, event: &Event, has_members: bool) {
        let (Some(publication), options) = (event.publication(), self.options.get()) else {
            return;
        };
        let entry = self.entry(&event.channel, &publication.data, has_members, &options);
        let mut table = self.table.lock();
        let is_ours = table.share.is_unknown() || table.share.has(channel_digest(&event.channel));
        match publication.id.zip(entry) {
            // Publishers that can be told are refused well before this.
            Some(_) if self.link.is_some() && is_overfull(&table, &options) => {
                table.last_gap = clock::steady_ms();
                is_ours.then(|| self.count_dropped());
            }
            Some((id, entry)) => table.hear(id, entry, clock::steady_ms()),
            None => {}
        }
        drop(table);
        if let Some(user) = options.owner(&event.channel).filter(|_| is_ours) {
            let (event, offset) = (publication.id, publication.offset);
            self.shared.journal.add(
                user,
                journal::Entry { event, offset, ..journal::Entry::new(Kind::Published) },
            );
        }
    }

    /// `None` if the channel has no receipts.
    fn entry(
        &self,
        channel: &str,
        data: &Bytes,
        has_members: bool,
        options: &Options,
    ) -> Option<Entry> {
        let timeout = options.namespace(channel).ok().filter(|it| it.has_receipts())?.ack_timeout;
        let outcome = if has_members { Outcome::Unacknowledged } else { Outcome::NoMember };
        // Only an `undelivered` report has the data.
        let data = if options.reports.wants(ReportKind::Undelivered) {
            data.clone()
        } else {
            Bytes::new()
        };
        Some(Entry::new(channel, data, outcome, clock::steady_ms() + timeout.as_millis() as u64))
    }

    fn count_dropped(&self) {
        self.metrics.reports_dropped.inc();
        self.dropped.fetch_add(1, Relaxed);
        throttled!(error, "a report is lost, since this node is far over limits.report_bytes");
    }
}

impl Observer for Listener {
    fn wants(&self, channel: &str) -> bool {
        let Some(reports) = self.0.upgrade() else { return false };
        let options = reports.options.get();
        (reports.shared.journal.is_on() && options.owner(channel).is_some())
            || options.namespace(channel).is_ok_and(ChannelOptions::has_receipts)
    }

    fn hear(&self, observation: Observation) {
        match (observation, self.0.upgrade()) {
            (Observation::Event(event, has_members), Some(it)) => it.hear(event, has_members),
            (Observation::Gap, Some(it)) => it.table.lock().last_gap = clock::steady_ms(),
            _ => {}
        }
    }
}

/// The kind of report that an outcome makes, and its reason.
fn meaning(outcome: Outcome) -> (ReportKind, Option<&'static str>) {
    match outcome {
        Outcome::NoMember => (ReportKind::Undelivered, Some("offline")),
        Outcome::Unacknowledged => (ReportKind::Undelivered, Some("unacknowledged")),
        Outcome::Delivered => (ReportKind::Delivered, None),
        Outcome::Online => (ReportKind::Online, None),
        Outcome::Offline => (ReportKind::Offline, None),
    }
}

/// Whether the table is a quarter over `limits.report_bytes`. Publishes are refused at the limit
/// itself. Beyond this, reports are dropped for what cannot be refused, such as events from the
/// bus.
fn is_overfull(table: &Table, options: &Options) -> bool {
    table.bytes > options.limits.report_bytes / 4 * 5
}

fn node_digest(node: &str) -> view::Node {
    crate::record::digest(node.as_bytes()).max(1)
}
