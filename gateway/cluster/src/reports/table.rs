//! Every event that waits for a receipt, and every report that the backend has not taken yet. There
//! is no I/O here.
//!
//! All nodes hear all events, so all have the same table. The node whose share an event's channel is
//! in *claims* its report, and sends it. The others keep their copy until they hear that it is sent.
//! If a report is left unclaimed, or its claimant is gone, they ask one another, and one claims it.

use std::collections::{BTreeMap, BTreeSet};

use doorbell_core::online::Online;
use doorbell_core::{EventId, channel_digest};
use doorbell_wire::schema::reports::item::Kind;
use doorbell_wire::schema::reports::{Finished, Outcome, Report};
use hashlink::LinkedHashMap;

use super::entry::{ENTRY_BYTES, Entry, OWNER_WAIT_MS, Stage};
use super::saving::Unsaved;
use super::view::{Node, Share, View};

#[derive(Default)]
pub struct Table {
    us: Node,
    pub share: Share,
    entries: BTreeMap<EventId, Entry>,
    /// When each unclaimed entry is to be looked at.
    timers: BTreeSet<(u64, EventId)>,
    /// By claimant and number. Ours are the queue for the backend.
    claims: BTreeMap<(Node, u64), EventId>,
    /// The latest events that need no report any more, so that a node which missed that can be told.
    /// Each has the digest of its channel.
    finished: LinkedHashMap<EventId, u64>,
    /// When this node last may have missed an event.
    pub last_gap: u64,
    pub bytes: usize,
    pub own_claims: usize,
    /// The number of this node's latest claim. It is at least the time in microseconds, so it keeps
    /// growing across upgrades.
    last_number: u64,
    /// What the other nodes are to be told. `None` where there can be none.
    pub news: Option<Vec<Kind>>,
    pub unsaved: Unsaved,
}

/// What became of a receipt for one event.
#[derive(PartialEq)]
pub enum ReceiptResult {
    Counted,
    /// The event is in none of the client's channels.
    NotMember,
    Unknown,
}

impl Table {
    pub fn new(us: Node, has_broker: bool) -> Self {
        Self { us, news: has_broker.then(Vec::new), ..Self::default() }
    }

    /// Starts to wait for the receipt of an event that has reached this node's hub.
    pub fn hear(&mut self, id: EventId, mut entry: Entry, now: u64) {
        if entry.outcome == Outcome::Unacknowledged {
            self.tell(Kind::Progress(entry.summary(id)));
        }
        if let Some(known) = self.entries.get(&id) {
            if known.decided.is_some() {
                return;
            }
            entry.outcome = entry.outcome.max(known.outcome);
        }
        // An idempotency key that is used again much later gives the same id.
        self.finished.remove(&id);
        if self.share.has(channel_digest(&entry.subject)) {
            let slack = if self.news.is_some() { RECEIPT_TRAVEL_MS } else { 0 };
            entry.stage = Stage::Ours { due: entry.deadline + slack, heard: now };
        }
        self.insert(id, entry);
    }

    pub fn expect(&mut self, id: EventId, entry: Entry, now: u64) {
        let stage = Stage::Expected { due: entry.deadline.max(now + GAP_NOTICE_MS), since: now };
        self.adopt(id, Entry { stage, ..entry });
    }

    /// Adds an entry, unless this node knows of it already.
    pub fn adopt(&mut self, id: EventId, entry: Entry) {
        if !self.entries.contains_key(&id) && !self.finished.contains_key(&id) {
            self.insert(id, entry);
        }
    }

    /// Takes a receipt from a client that is in `channels`.
    pub fn acknowledge(&mut self, id: EventId, channels: &[u64], now: u64) -> ReceiptResult {
        let open = self.entries.get(&id).map(|entry| channel_digest(&entry.subject));
        match open.or_else(|| self.finished.get(&id).copied()) {
            None => return ReceiptResult::Unknown,
            Some(channel) if !channels.contains(&channel) => return ReceiptResult::NotMember,
            Some(_) => {}
        }
        if self.advance(id, Outcome::Delivered, now) {
            self.tell(Kind::Progress(self.entries[&id].summary(id)));
        }
        ReceiptResult::Counted
    }

    /// Moves an undecided event on to a better outcome, such as from unacknowledged to delivered.
    /// Returns whether the outcome changed.
    pub fn advance(&mut self, id: EventId, outcome: Outcome, now: u64) -> bool {
        let is_lower = |entry: &&mut Entry| entry.decided.is_none() && entry.outcome < outcome;
        let Some(entry) = self.entries.get_mut(&id).filter(is_lower) else { return false };
        entry.outcome = outcome;
        if outcome == Outcome::Delivered {
            entry.deadline = entry.deadline.min(now);
        }
        match entry.stage {
            Stage::Expected { .. } => {
                let due = entry.deadline + OWNER_WAIT_MS;
                self.set_stage(id, Stage::Open { due, asked: None })
            }
            _ if outcome != Outcome::Delivered => {}
            Stage::Ours { heard, .. } => self.set_stage(id, Stage::Ours { due: now, heard }),
            Stage::Open { due, asked } => {
                self.set_stage(id, Stage::Open { due: due.min(now + OWNER_WAIT_MS), asked })
            }
            Stage::Claimed { .. } => {}
        }
        self.save_progress(id);
        true
    }

    /// Goes on with one entry whose time has come, and returns whether there was one. `decide` is
    /// shown an entry that this node claims, and says whether the backend wants its report.
    pub fn handle_time(
        &mut self,
        view: &View,
        now: u64,
        decide: impl FnOnce(EventId, &Entry) -> bool,
    ) -> bool {
        let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) else {
            return false;
        };
        let entry = &self.entries[&id];
        let may_claim = match entry.stage {
            Stage::Ours { heard, .. } => view.has_listened(heard, now),
            Stage::Open { asked, .. } => view.is_answered(asked),
            Stage::Expected { since, .. }
                if self.has_heard_all(view, since.saturating_sub(GAP_NOTICE_MS), now) =>
            {
                self.remove(id);
                self.unsaved.push(|| Kind::Finished(id.into()));
                return true;
            }
            Stage::Expected { .. } => false,
            Stage::Claimed { .. } => unreachable!("a claimed entry has no timer"),
        };
        // While this node is cut off, another may have a receipt that it cannot pass on.
        let is_certain = entry.outcome == Outcome::Delivered || entry.decided.is_some();
        let is_overdue = entry.deadline + ASKING_MAX_MS < now
            && matches!(entry.stage, Stage::Open { asked: Some(_), .. })
            && (is_certain || view.has_listened(now - ASKING_MAX_MS, now));
        if !may_claim && !is_overdue {
            self.tell(Kind::Question(id.into()));
            self.set_stage(id, Stage::Open { due: now + Online::ANSWER_MS, asked: Some(now) });
        } else if decide(id, entry) {
            self.claim(id, now);
        } else {
            self.tell(Kind::Finished(id.into()));
            self.finish(id);
        }
        true
    }

    /// Adds a report that only this node knows of, and claims it.
    pub fn report(&mut self, entry: Entry, now: u64) {
        let id = EventId::random();
        self.insert(id, entry);
        self.claim(id, now);
    }

    pub fn handle_question(&mut self, id: EventId, asker: Node, now: u64) {
        let Some(entry) = self.entries.get(&id) else {
            if self.finished.contains_key(&id) {
                self.tell(Kind::Finished(id.into()));
            }
            return;
        };
        let (stage, summary) = (entry.stage, entry.summary(id));
        match stage {
            Stage::Claimed { claimant, .. } if claimant == self.us => {
                self.tell(Kind::Claim(summary))
            }
            Stage::Claimed { .. } => {}
            // Of two nodes that ask at once, the lower claims it.
            Stage::Open { asked: Some(_), .. } if self.us < asker => {
                self.tell(Kind::Progress(summary));
                self.tell(Kind::Question(id.into()));
            }
            Stage::Ours { due, .. } | Stage::Expected { due, .. } | Stage::Open { due, .. } => {
                self.tell(Kind::Progress(summary));
                let due = due.max(now + 3 * Online::ANSWER_MS);
                self.set_stage(id, Stage::Open { due, asked: None });
            }
        }
    }

    pub fn handle_claim(&mut self, id: EventId, claimant: Node, claim: Report) {
        // Only its claimant has heard of a report about a user.
        if !claim.subject.is_empty() {
            self.adopt(id, Entry::from(claim.clone()));
        }
        let Some(entry) = self.entries.get(&id) else { return };
        // If two have claimed it at once, the lower sends it.
        if !matches!(entry.stage, Stage::Claimed { claimant: ours, .. } if ours == self.us && ours < claimant)
        {
            self.set_final_outcome(id, claim.outcome(), claim.decided);
            self.set_stage(id, Stage::Claimed { claimant, number: claim.number });
        }
    }

    /// The backend has all that `claimant` has claimed, up to that number. Finishes a few of those,
    /// and returns whether there may be more.
    pub fn handle_sent(&mut self, claimant: Node, through: u64) -> bool {
        let sent = self.claims.range((claimant, 0)..=(claimant, through)).take(PAGE);
        let sent: Vec<_> = sent.map(|(_, &id)| id).collect();
        sent.iter().for_each(|&id| self.finish(id));
        sent.len() == PAGE
    }

    /// Opens a few of the claims of a node that is gone, and returns whether there may be more.
    pub fn handle_gone(&mut self, node: Node) -> bool {
        let left = self.claims.range((node, 0)..=(node, u64::MAX)).take(PAGE);
        let left: Vec<_> = left.map(|(_, &id)| id).collect();
        for &id in &left {
            let due = self.entries[&id].decided.unwrap_or_default();
            self.set_stage(id, Stage::Open { due, asked: None });
        }
        left.len() == PAGE
    }

    pub fn finish(&mut self, id: EventId) {
        if let Some(entry) = self.remove(id) {
            // At worst a report about a user is sent again as it was, so its id is not worth keeping.
            if !entry.is_of_user() {
                self.remember_as_finished(id, channel_digest(&entry.subject));
            }
            self.unsaved.push(|| Kind::Finished(id.into()));
        }
    }

    pub fn remember_as_finished(&mut self, id: EventId, channel: u64) {
        self.finished.insert(id, channel);
        if self.finished.len() > FINISHED_MAX {
            self.finished.pop_front();
        }
    }

    /// The id that this node knows an event by, which another node calls `id`. They differ only if
    /// the event came straight by the bus, just as one [period](super::ids) ended.
    pub fn resolve(&self, id: EventId, view: &View, now: u64) -> EventId {
        // A node that may have missed that event must not take an equal one for it.
        let may_lack_it = !self.has_heard_all(view, now.saturating_sub(super::ids::NEAR_MS), now);
        if self.entries.contains_key(&id) || self.finished.contains_key(&id) || may_lack_it {
            return id;
        }
        let mut near = self.entries.range(super::ids::near(id));
        near.find(|(_, entry)| entry.decided.is_none()).map_or(id, |(&found, _)| found)
    }

    /// Our claims up to a number, oldest first, each with its own number.
    pub fn queue(&self, through: u64) -> impl Iterator<Item = (u64, EventId, &Entry)> {
        let claims = self.claims.range((self.us, 0)..=(self.us, through));
        claims.map(|(&(_, number), &id)| (number, id, &self.entries[&id]))
    }

    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    /// Has our next claim come after that number.
    pub fn count_from(&mut self, number: u64) {
        self.last_number = self.last_number.max(number);
    }

    /// The number up to which the backend has taken all of this node's claimed reports.
    pub fn sent_through(&self) -> u64 {
        self.queue(u64::MAX).next().map_or(self.last_number, |(first, ..)| first - 1)
    }

    /// The next few entries, whole.
    pub fn page(&self, after: Option<EventId>) -> Vec<Report> {
        let start = after.map_or(std::ops::Bound::Unbounded, std::ops::Bound::Excluded);
        let mut bytes = 0;
        let fits = |(_, entry): &(_, &Entry)| {
            let before = bytes;
            bytes += entry.footprint();
            before < PAGE * ENTRY_BYTES
        };
        let entries = self.entries.range((start, std::ops::Bound::Unbounded)).take_while(fits);
        entries.map(|(&id, entry)| entry.whole(id)).collect()
    }

    pub fn finished(&self) -> impl Iterator<Item = Finished> {
        self.finished.iter().map(|(&id, &channel)| Finished { id: Some(id.into()), channel })
    }

    /// Takes an entry from the previous process, in the stage that it had there.
    pub fn restore(&mut self, id: EventId, saved: Report, now: u64) {
        let (claimant, number, is_ours) = (saved.claimant, saved.number, saved.is_ours);
        let mut entry = Entry::from(saved);
        let due = if entry.outcome == Outcome::Delivered { now } else { entry.deadline };
        match claimant {
            0 if is_ours => entry.stage = Stage::Ours { due, heard: now },
            0 => {}
            _ => entry.stage = Stage::Claimed { claimant, number },
        }
        self.count_from(if claimant == self.us { number } else { 0 });
        self.insert(id, entry);
    }

    pub fn tell(&mut self, item: Kind) {
        if let Some(news) = &mut self.news {
            news.push(item);
        }
    }

    fn has_heard_all(&self, view: &View, since: u64, now: u64) -> bool {
        self.last_gap < since && view.has_listened(since, now)
    }

    fn claim(&mut self, id: EventId, now: u64) {
        self.last_number = (self.last_number + 1).max(now * 1000);
        let Entry { outcome, decided, .. } = self.entries[&id];
        self.set_final_outcome(id, outcome, decided.unwrap_or(now));
        self.set_stage(id, Stage::Claimed { claimant: self.us, number: self.last_number });
        self.tell(Kind::Claim(self.entries[&id].summary(id)));
    }

    fn set_final_outcome(&mut self, id: EventId, outcome: Outcome, time: u64) {
        let entry = self.entries.get_mut(&id).expect("the caller found it");
        // A receipt is a fact, whatever a node that has not heard of it claims later.
        if entry.decided.is_none() || outcome == Outcome::Delivered {
            (entry.outcome, entry.decided) = (outcome, Some(time));
        }
        if entry.outcome == Outcome::Delivered {
            self.bytes -= std::mem::take(&mut entry.data).len();
        }
        self.save_progress(id);
    }

    fn insert(&mut self, id: EventId, entry: Entry) {
        self.remove(id);
        self.bytes += entry.footprint();
        self.index(id, entry.stage, true);
        self.unsaved.push(|| Kind::Whole(entry.whole(id)));
        self.entries.insert(id, entry);
    }

    fn remove(&mut self, id: EventId) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        self.bytes -= entry.footprint();
        self.index(id, entry.stage, false);
        Some(entry)
    }

    fn set_stage(&mut self, id: EventId, stage: Stage) {
        let entry = self.entries.get_mut(&id).expect("the caller found it");
        let old = std::mem::replace(&mut entry.stage, stage);
        self.index(id, old, false);
        self.index(id, stage, true);
    }

    /// Adds an entry to the index for its stage, or takes it out.
    fn index(&mut self, id: EventId, stage: Stage, is_added: bool) {
        match stage {
            Stage::Ours { due, .. } | Stage::Expected { due, .. } | Stage::Open { due, .. } => {
                _ = if is_added {
                    self.timers.insert((due, id))
                } else {
                    self.timers.remove(&(due, id))
                }
            }
            Stage::Claimed { claimant, number } if is_added => {
                self.own_claims += usize::from(claimant == self.us);
                self.claims.insert((claimant, number), id);
            }
            Stage::Claimed { claimant, number } => {
                self.own_claims -= usize::from(claimant == self.us);
                self.claims.remove(&(claimant, number));
            }
        }
    }

    fn save_progress(&mut self, id: EventId) {
        self.unsaved.push(|| Kind::Progress(self.entries[&id].summary(id)));
    }
}

/// A receipt that came in time may still be on its way from another node.
const RECEIPT_TRAVEL_MS: u64 = 150;
/// A node that gets no clear answer from the others reports by itself in the end.
const ASKING_MAX_MS: u64 = 30_000;
/// How long it can take a node to notice that it has missed an event.
const GAP_NOTICE_MS: u64 = 4000;
/// So many finished ids take 8 MiB.
const FINISHED_MAX: usize = 112 * 1024;
/// As much work as is done in one hold of the table's lock, which reactors take too.
const PAGE: usize = 256;

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use doorbell_wire::schema::reports::News;

    use super::*;

    #[test]
    fn node_that_is_cut_off_waits_for_the_others_before_it_calls_an_event_undelivered() {
        let (mut table, mut view) = (Table::new(1, true), View::new(1, true));
        let (unknown, acknowledged, start) = (EventId::random(), EventId::random(), 1_000_000);
        for id in [unknown, acknowledged] {
            table.hear(id, Entry::new("#ann", Bytes::new(), Outcome::NoMember, start), start);
        }
        table.advance(acknowledged, Outcome::Delivered, start);
        let mut run = |table: &mut Table, times: std::ops::Range<u64>, has_broker: bool| {
            for now in times.step_by(250) {
                let news = News { number: now / 250, time: now, ..News::default() };
                for node in [1, 2].into_iter().filter(|_| has_broker) {
                    view.receive(node, news.clone(), now);
                }
                while table.handle_time(&view, now, |_, _| true) {}
            }
            table.queue(u64::MAX).map(|(_, id, _)| id).collect::<Vec<_>>()
        };
        let back = start + 3_600_000;
        assert_eq!(run(&mut table, start..back, false), [acknowledged]);
        assert_eq!(run(&mut table, back..back + 750, true), [acknowledged]);
        assert_eq!(run(&mut table, back + 750..back + 3000, true), [acknowledged, unknown]);
    }
}
