//! Which numbered events each client has had.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use crate::clock::Moment;

/// One channel of each of a worker's clients, at four bytes a client while nothing is missing.
pub struct Ledger {
    /// For each client, one more than the highest number that it has seen.
    next: Vec<u32>,
    /// Numbers that were skipped, by client and the first of them.
    gaps: BTreeMap<(u32, u32), Gap>,
    /// Clients that have been told to read their state again, and have had no event since.
    told: HashSet<u32>,
}

#[derive(Clone, Copy)]
struct Gap {
    end: u32,
    found: Moment,
    is_excused: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Arrival {
    /// New, and later than all before it.
    InOrder,
    /// New, but a later one came first.
    Reordered,
    Duplicate,
}

impl Ledger {
    pub fn new(clients: usize) -> Self {
        Self { next: vec![0; clients], gaps: BTreeMap::new(), told: HashSet::new() }
    }

    /// Excuses what a client misses before its next event, and the gaps that showed `lately`.
    pub fn excuse(&mut self, client: u32, now: Moment, lately: Duration) {
        self.told.insert(client);
        let gaps = self.gaps.range_mut((client, 0)..=(client, u32::MAX)).map(|(_, gap)| gap);
        gaps.rev().take_while(|gap| now - gap.found < lately).for_each(|gap| gap.is_excused = true);
    }

    /// How many of the missing events are excused, given how many each client was sent.
    pub fn excused(&self, sent: impl Fn(u32) -> u32) -> u64 {
        let gaps = self.gaps.iter().filter(|(_, gap)| gap.is_excused);
        let last = self.told.iter().map(|&it| sent(it).saturating_sub(self.next[it as usize]));
        gaps.map(|(&(_, start), gap)| gap.end - start).chain(last).map(u64::from).sum()
    }

    pub fn record(&mut self, client: u32, seq: u32, now: Moment) -> Arrival {
        let next = self.next[client as usize];
        if seq >= next {
            self.next[client as usize] = seq.saturating_add(1);
            let is_excused = !self.told.is_empty() && self.told.remove(&client);
            self.note_gap(client, next, Gap { end: seq, found: now, is_excused });
            return Arrival::InOrder;
        }
        match self.gaps.range((client, 0)..=(client, seq)).next_back() {
            Some((&(_, start), &gap)) if seq < gap.end => {
                self.gaps.remove(&(client, start));
                self.note_gap(client, start, Gap { end: seq, ..gap });
                self.note_gap(client, seq + 1, gap);
                Arrival::Reordered
            }
            _ => Arrival::Duplicate,
        }
    }

    fn note_gap(&mut self, client: u32, start: u32, gap: Gap) {
        if start < gap.end && self.gaps.len() < GAPS_MAX {
            self.gaps.insert((client, start), gap);
        }
    }
}

/// About 100 MB. With more gaps open than this, a late event may count as lost and duplicated.
const GAPS_MAX: usize = 2_000_000;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Arrival::*;
    use super::*;

    #[test]
    fn a_drop_a_repeat_and_a_swap_are_told_apart() {
        let mut ledger = Ledger::new(1);
        let arrivals = [0, 2, 2, 4, 3, 5].map(|seq| ledger.record(0, seq, Moment::now()));
        assert_eq!(arrivals, [InOrder, InOrder, Duplicate, InOrder, Reordered, InOrder]);
        let gaps = ledger.gaps.iter().map(|(&(_, start), gap)| (start, gap.end));
        assert_eq!(Vec::from_iter(gaps), [(1, 2)]);
    }

    #[test]
    fn a_notice_excuses_what_is_missing_around_it_and_nothing_earlier_or_later() {
        let (mut ledger, seconds) = (Ledger::new(3), Duration::from_secs);
        let at = |time| Moment::default() + seconds(time);
        ledger.record(0, 1, at(0));
        ledger.record(0, 3, at(8));
        ledger.excuse(0, at(9), seconds(5));
        [6, 8].into_iter().for_each(|seq| _ = ledger.record(0, seq, at(10)));
        assert_eq!(ledger.excused(|_| 10), 3, "2, 4 and 5, but not 0, 7 or 9");
        ledger.record(1, 5, at(10));
        ledger.record(2, 1, at(10));
        ledger.excuse(2, at(10), Duration::ZERO);
        assert_eq!(ledger.excused(|_| 10), 3 + 8);
    }

    #[test]
    fn any_arrivals_are_judged_as_by_remembering_them_all() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ledger, mut seen) = (Ledger::new(3), vec![BTreeSet::new(); 3]);
            for _ in 0..150 {
                let (client, seq) = (random.u32(..3), random.u32(..40));
                let seen = &mut seen[client as usize];
                let expected = match seen.insert(seq) {
                    false => Duplicate,
                    true if seen.last() == Some(&seq) => InOrder,
                    true => Reordered,
                };
                assert_eq!(ledger.record(client, seq, Moment::default()), expected, "seed {seed}");
            }
        }
    }
}
