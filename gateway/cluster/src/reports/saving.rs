//! The state of the reports as bytes for a file, and as messages for the next process.
//!
//! A file's content is a row of `Item`s, each after its length. Later ones change what earlier ones
//! said, so that a change is one small append.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use doorbell_core::online::Stage;
use doorbell_core::{EventId, clock};
use doorbell_wire::schema::reports::item::Kind;
use doorbell_wire::schema::reports::{Item, Report, State, UserWord};
use prost::Message;

use super::ids::DerivedIds;
use super::news::{NEWS_BYTES, pack};
use super::{Reports, lists};

impl Reports {
    /// Gives `write` all that a new file must hold, and keeps the changes from now on. It blocks.
    pub fn write_all<E>(&self, mut write: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        self.table.lock().unsaved = Some(Vec::new());
        for page in self.pages() {
            write(&encode(page.into_iter().map(Kind::Whole)))?;
        }
        if self.is_list_unkept() {
            let users = lists::additions(self.shared.online.list(&self.shared.hub));
            write(&encode(lists::parts(&users).map(Kind::List)))?;
        }
        Ok(())
    }

    /// What is to be appended to the file.
    pub fn take_changes(&self) -> Vec<u8> {
        let changes = self.table.lock().unsaved.as_mut().map(std::mem::take);
        encode(changes.unwrap_or_default())
    }

    pub fn has_changes(&self) -> bool {
        self.table.lock().unsaved.as_ref().is_some_and(|changes| !changes.is_empty())
    }

    /// Keeps no more changes, until [`write_all`](Self::write_all).
    pub fn stop_saving(&self) {
        drop(self.table.lock().unsaved.take());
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
                Ok(_) => {}
                Err(_) => is_whole = false,
            }
        }
        let (shared, now) = (&self.shared, clock::unix_ms());
        reports.into_iter().for_each(|(id, report)| self.table.lock().adopt(id, report.into()));
        users.iter().for_each(|user| shared.online.inherit(&shared.hub, user, now));
        is_whole
    }

    /// All of the state, in parts. Nothing may change it meanwhile.
    pub fn save(&self) -> impl Iterator<Item = State> {
        self.decide(clock::unix_ms());
        let (nodes, ids, table) = (self.nodes.lock(), self.derived_ids.lock(), self.table.lock());
        let mut first = State {
            known: items(table.finished().map(|id| Kind::Finished(id.into()))),
            unsent: items(table.news.clone().unwrap_or_default()),
            nodes: nodes.view.save(),
            last_number: nodes.sent.number,
            dropped: self.dropped.load(Relaxed),
            period: ids.period,
            twins: ids.twins.clone(),
            ..State::default()
        };
        drop(table);
        for (user, change) in self.shared.online.changing() {
            let list = match change.stage {
                Stage::SigningIn => &mut first.signing_in,
                Stage::Arriving => &mut first.arriving,
                Stage::Away => &mut first.away,
            };
            list.push(UserWord { user: user.into(), since: change.since });
        }
        let runs = self
            .pages()
            .flat_map(|page| pack(page.into_iter().map(Kind::Whole).collect(), NEWS_BYTES));
        [first].into_iter().chain(runs.map(|known| State { known, ..State::default() }))
    }

    /// Takes one part of what the previous process saved.
    pub fn restore(&self, state: State) {
        let now = clock::unix_ms();
        let stages = [
            (Stage::SigningIn, state.signing_in),
            (Stage::Arriving, state.arriving),
            (Stage::Away, state.away),
        ];
        for (stage, users) in stages {
            users.iter().for_each(|it| self.shared.online.restore(&it.user, stage, it.since));
        }
        if state.period > 0 {
            *self.derived_ids.lock() = DerivedIds { period: state.period, twins: state.twins };
        }
        self.dropped.fetch_add(state.dropped, Relaxed);

        let (nodes, table) = (&mut *self.nodes.lock(), &mut *self.table.lock());
        if let Some(ours) = state.nodes.get(&nodes.view.us) {
            (nodes.sent.number, nodes.sent.is_available) = (state.last_number, ours.is_available);
        }
        nodes.view.restore(state.nodes, now);
        table.share = nodes.view.share();
        table.count_from(now * 1000);
        state.unsent.into_iter().filter_map(|item| item.kind).for_each(|item| table.tell(item));
        for item in state.known {
            match item.kind {
                Some(Kind::Whole(it)) => table.restore(it.id.unwrap_or_default().into(), it, now),
                Some(Kind::Finished(id)) => table.remember_as_finished(id.into()),
                _ => {}
            }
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

fn items(kinds: impl IntoIterator<Item = Kind>) -> Vec<Item> {
    kinds.into_iter().map(|kind| Item { kind: Some(kind) }).collect()
}

fn encode(kinds: impl IntoIterator<Item = Kind>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for kind in kinds {
        Item { kind: Some(kind) }.encode_length_delimited(&mut bytes).expect("a vector has room");
    }
    bytes
}
