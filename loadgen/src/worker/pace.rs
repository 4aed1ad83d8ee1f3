//! When a worker's clients are due to connect.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::clock::{Moment, nth_at_rate};

/// One worker's part in a series of turns that several share: every `stride`th, from `next` on.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Pace {
    pub start: Moment,
    /// Turns a second over all workers. Without it, all are due at the start.
    pub rate: Option<u32>,
    pub next: u64,
    pub stride: u64,
    pub end: u64,
}

impl Pace {
    pub fn at_once(turns: Range<u64>) -> Self {
        Self { start: Moment::now(), rate: None, next: turns.start, stride: 1, end: turns.end }
    }
    /// When the next turn is due, if there is one.
    pub fn due(&self) -> Option<Moment> {
        let offset = self.rate.map(|rate| nth_at_rate(self.next, rate)).unwrap_or_default();
        (self.next < self.end).then(|| self.start + offset)
    }

    /// Takes a turn that is due. Returns how many this worker had before it, and its moment.
    pub fn poll(&mut self, now: Moment) -> Option<(u64, Moment)> {
        let due = self.due().filter(|&due| due <= now)?;
        let turn = self.next / self.stride;
        self.next += self.stride;
        Some((turn, due))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn late_turns_keep_the_moments_they_were_due_at() {
        let at = |millis| Moment::default() + Duration::from_millis(millis);
        let mut pace = Pace { start: at(0), rate: Some(10), next: 1, stride: 2, end: 7 };
        let mut take = |now| std::iter::from_fn(|| pace.poll(at(now))).collect::<Vec<_>>();
        assert_eq!(take(99), []);
        assert_eq!(take(450), [(0, at(100)), (1, at(300))]);
        assert_eq!(take(9000), [(2, at(500))]);
    }
}
