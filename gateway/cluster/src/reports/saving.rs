//! The state of the reports as bytes for a file, and as messages for the next process.
//!
//! A file's content is a row of `Item`s, each after its length. Later ones change what earlier ones
//! said, so that a change is one small append.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use doorbell_core::online::Stage;
use doorbell_core::{EventId, clock};
use doorbell_wire::schema::reports::item::Kind;
use doorbell_wire::schema::reports::{Item, Report, State, UserMessage};
use prost::Message;

use super::ids::DerivedIds;
use super::{Reports, lists};

/// The changes that the file has yet to get.
#[derive(Default)]
pub struct Unsaved {
    /// `None` while there is no file that appending would keep true.
    changes: Option<Vec<Kind>>,
    bytes: usize,
    /// The count of dropped reports that the file has.
    dropped: u64,
}

impl Unsaved {
    /// If the disk falls far behind, the changes are given up, and the file has to be written anew.
    pub fn push(&mut self, change: impl FnOnce() -> Kind) {
        if let Some(changes) = &mut self.changes {
            self.bytes += size_of::<Kind>() + changes.push_mut(change()).encoded_len();
        }
        self.changes.take_if(|_| self.bytes > UNSAVED_BYTES_MAX);
    }
}

impl Reports {
    /// Gives `write` all that a new file must hold, and keeps the changes from now on. It blocks.
    pub fn write_all<E>(&self, mut write: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let dropped = self.dropped.load(Relaxed);
        self.table.lock().unsaved = Unsaved { changes: Some(Vec::new()), bytes: 0, dropped };
        write(&encode([Kind::Dropped(dropped)]))?;
        for page in self.pages() {
            write(&encode(page.into_iter().map(Kind::Whole)))?;
        }
        if self.needs_user_list_on_disk() {
            let users = lists::additions(self.shared.online.list(&self.shared.hub));
            write(&encode(lists::parts(&users).map(Kind::List)))?;
        }
        Ok(())
    }

    /// What is to be appended to the file. `None` if it has to be written anew instead.
    pub fn take_changes(&self) -> Option<Vec<u8>> {
        let (mut table, dropped) = (self.table.lock(), self.dropped.load(Relaxed));
        let mut changes = std::mem::take(table.unsaved.changes.as_mut()?);
        changes.extend((table.unsaved.dropped != dropped).then_some(Kind::Dropped(dropped)));
        (table.unsaved.bytes, table.unsaved.dropped) = (0, dropped);
        drop(table);
        Some(encode(changes))
    }

    /// Whether this node's users would be forgotten if it died, but for its own file.
    pub fn needs_user_list_on_disk(&self) -> bool {
        self.shared.online.is_on() && !self.nodes.lock().own_list.is_kept
    }

    pub fn has_changes(&self) -> bool {
        let Unsaved { changes, dropped, .. } = &self.table.lock().unsaved;
        changes.as_ref().is_none_or(|changes| !changes.is_empty())
            || *dropped != self.dropped.load(Relaxed)
    }

    /// Keeps no more changes, until [`write_all`](Self::write_all).
    pub fn stop_saving(&self) {
        self.table.lock().unsaved = Unsaved::default();
    }

    /// Takes in a file's content. Returns whether it was whole: a crash may have cut its end off.
    pub fn load(&self, mut content: &[u8]) -> bool {
        let (mut reports, mut users) = (BTreeMap::<EventId, Report>::new(), BTreeSet::new());
        let id = |report: &Report| report.id.unwrap_or_default().into();
        let mut is_whole = true;
        while !content.is_empty() && is_whole {
            match Item::decode_length_delimited(&mut content).map(|item| item.kind) {
                Ok(Some(Kind::Whole(report))) => _ = reports.insert(id(&report), report),
                Ok(Some(Kind::Progress(it))) if let Some(report) = reports.get_mut(&id(&it)) => {
                    (report.outcome, report.decided) = (it.outcome, it.decided)
                }
                Ok(Some(Kind::Finished(id))) => _ = reports.remove(&id.into()),
                Ok(Some(Kind::List(part))) => lists::apply(&mut users, part),
                Ok(Some(Kind::Dropped(count))) => self.dropped.store(count, Relaxed),
                Ok(_) => {}
                Err(_) => is_whole = false,
            }
        }
        let (shared, now) = (&self.shared, clock::steady_ms());
        reports.into_iter().for_each(|(id, report)| self.table.lock().adopt(id, report.into()));
        users.iter().for_each(|user| shared.online.inherit(&shared.hub, user, now));
        is_whole
    }

    /// All of the state, in parts. Nothing may change it meanwhile.
    pub fn save(&self) -> impl Iterator<Item = State> {
        self.decide(clock::steady_ms());
        let (nodes, ids, table) = (self.nodes.lock(), self.derived_ids.lock(), self.table.lock());
        let mut first = State {
            finished: table.finished().collect(),
            unsent: table.news.iter().flatten().map(|it| Item { kind: Some(it.clone()) }).collect(),
            nodes: nodes.view.save(),
            last_number: nodes.sent.number,
            dropped: self.dropped.load(Relaxed),
            knows_users: self.shared.online.is_on() && !nodes.should_announce_users,
            period: ids.period,
            repeats: ids.repeats.clone(),
            ..State::default()
        };
        drop(table);
        for (user, change) in self.shared.online.changing() {
            let list = match change.stage {
                Stage::SigningIn => &mut first.signing_in,
                Stage::Arriving => &mut first.arriving,
                Stage::Away => &mut first.away,
            };
            list.push(UserMessage { user: user.into(), since: change.since });
        }
        [first].into_iter().chain(self.pages().map(|reports| State { reports, ..State::default() }))
    }

    /// Takes one part of what the previous process saved.
    pub fn restore(&self, state: State) {
        let now = clock::steady_ms();
        let stages = [
            (Stage::SigningIn, state.signing_in),
            (Stage::Arriving, state.arriving),
            (Stage::Away, state.away),
        ];
        for (stage, users) in stages {
            users.iter().for_each(|it| self.shared.online.restore(&it.user, stage, it.since));
        }
        if state.period > 0 {
            *self.derived_ids.lock() = DerivedIds { period: state.period, repeats: state.repeats };
        }
        self.dropped.fetch_add(state.dropped, Relaxed);

        let (nodes, table) = (&mut *self.nodes.lock(), &mut *self.table.lock());
        if let Some(ours) = state.nodes.get(&nodes.view.us) {
            (nodes.sent.number, nodes.sent.is_available) = (state.last_number, ours.is_available);
        }
        nodes.view.restore(state.nodes, now);
        table.share = nodes.view.share();
        // The keeper cannot know which changes to the list were still to be sent.
        nodes.own_list.set_keeper(nodes.view.keeper().filter(|_| self.shared.online.is_on()));
        nodes.own_list.is_wanted = true;
        table.count_from(now * 1000);
        state.unsent.into_iter().filter_map(|item| item.kind).for_each(|item| table.tell(item));
        for report in state.reports {
            table.restore(report.id.unwrap_or_default().into(), report, now);
        }
        for finished in state.finished {
            table.remember_as_finished(finished.id.unwrap_or_default().into(), finished.channel);
        }
    }

    /// The table's entries, with its lock given up between pages.
    pub(super) fn pages(&self) -> impl Iterator<Item = Vec<Report>> {
        let mut after = None;
        std::iter::from_fn(move || {
            let page = self.table.lock().page(after);
            after = Some(page.last()?.id?.into());
            Some(page)
        })
    }
}

fn encode(kinds: impl IntoIterator<Item = Kind>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for kind in kinds {
        Item { kind: Some(kind) }.encode_length_delimited(&mut bytes).expect("a vector has room");
    }
    bytes
}

const UNSAVED_BYTES_MAX: usize = 32 << 20;
