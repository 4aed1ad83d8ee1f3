//! Which numbered events each client has had.

use std::collections::{BTreeMap, HashMap};

/// One channel of each of a worker's clients, at four bytes a client while nothing is missing.
pub struct Ledger {
    /// For each client, one more than the highest number that it has seen.
    next: Vec<u32>,
    /// Numbers that were skipped, as ranges from client and start to end.
    gaps: BTreeMap<(u32, u32), u32>,
    /// For clients that were told that they may have missed events: the first number that came
    /// after the last such notice. What is missing before it is no silent loss.
    told: HashMap<u32, Option<u32>>,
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
        Self { next: vec![0; clients], gaps: BTreeMap::new(), told: HashMap::new() }
    }

    pub fn excuse(&mut self, client: u32) {
        self.told.insert(client, None);
    }

    /// How many of the missing events are excused, given how many each client was sent.
    pub fn excused(&self, sent: impl Fn(u32) -> u32) -> u64 {
        let of_client = |(&client, &first_after): (&u32, &Option<u32>)| {
            let gaps = self.gaps.range((client, 0)..(client, first_after.unwrap_or(u32::MAX)));
            let skipped: u32 = gaps.map(|(&(_, start), end)| end - start).sum();
            let last = sent(client).saturating_sub(self.next[client as usize]);
            u64::from(skipped + if first_after.is_none() { last } else { 0 })
        };
        self.told.iter().map(of_client).sum()
    }

    pub fn record(&mut self, client: u32, seq: u32) -> Arrival {
        let next = self.next[client as usize];
        if seq >= next {
            self.next[client as usize] = seq.saturating_add(1);
            self.note_gap(client, next, seq);
            if let Some(first_after) = self.told.get_mut(&client) {
                first_after.get_or_insert(seq);
            }
            return Arrival::InOrder;
        }
        match self.gaps.range((client, 0)..=(client, seq)).next_back() {
            Some((&(_, start), &end)) if seq < end => {
                self.gaps.remove(&(client, start));
                self.note_gap(client, start, seq);
                self.note_gap(client, seq + 1, end);
                Arrival::Reordered
            }
            _ => Arrival::Duplicate,
        }
    }

    fn note_gap(&mut self, client: u32, start: u32, end: u32) {
        if start < end && self.gaps.len() < GAPS_MAX {
            self.gaps.insert((client, start), end);
        }
    }
}

/// About 100 MB. With more gaps open than this, a late event may count as lost and duplicated.
const GAPS_MAX: usize = 4_000_000;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Arrival::*;
    use super::*;

    #[test]
    fn a_drop_a_repeat_and_a_swap_are_told_apart() {
        let mut ledger = Ledger::new(1);
        let arrivals = [0, 2, 2, 4, 3, 5].map(|seq| ledger.record(0, seq));
        assert_eq!(arrivals, [InOrder, InOrder, Duplicate, InOrder, Reordered, InOrder]);
        assert_eq!(ledger.gaps, [((0, 1), 2)].into());
    }

    #[test]
    fn a_notice_excuses_what_is_missing_around_it_and_nothing_later() {
        let mut ledger = Ledger::new(3);
        ledger.record(0, 1);
        ledger.excuse(0);
        [4, 6].into_iter().for_each(|seq| _ = ledger.record(0, seq));
        assert_eq!(ledger.excused(|_| 10), 3, "0, 2 and 3, but not 5 or 7 to 9");
        ledger.record(1, 5);
        ledger.record(2, 0);
        ledger.excuse(2);
        assert_eq!(ledger.excused(|_| 10), 3 + 9);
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
                assert_eq!(ledger.record(client, seq), expected, "seed {seed}");
            }
        }
    }
}
