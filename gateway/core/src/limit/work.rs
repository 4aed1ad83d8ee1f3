//! What a client's requests cost, in the unit of `limits.message_rate`: one plain command.

use std::collections::HashMap;
use std::hash::Hash;

/// Work that has been done and not yet paid off. Only those who asked for some have an entry, so
/// the idle cost nothing.
pub struct Debts<K> {
    owed: HashMap<K, u32>,
    /// What is paid off each second.
    rate: u32,
}

impl<K> Default for Debts<K> {
    fn default() -> Self {
        Self { owed: HashMap::new(), rate: u32::MAX }
    }
}

impl<K: Eq + Hash> Debts<K> {
    pub fn add(&mut self, key: K, work: u32) {
        let owed = self.owed.entry(key).or_default();
        *owed = owed.saturating_add(work).min(self.rate.saturating_mul(SECONDS_OWED_MAX));
    }

    pub fn owed(&self, key: &K) -> u32 {
        self.owed.get(key).copied().unwrap_or(0)
    }

    /// Whether it has used up this second.
    pub fn must_wait(&self, key: &K) -> bool {
        self.owed.get(key).is_some_and(|&owed| owed >= self.rate)
    }

    /// Whether to refuse it, where it cannot be made to wait.
    pub fn is_far_behind(&self, key: &K) -> bool {
        self.owed.get(key).is_some_and(|&owed| owed / SECONDS_FAR_BEHIND >= self.rate)
    }

    /// Starts a new second.
    pub fn pay_off(&mut self, rate: u32) {
        let left = std::mem::take(&mut self.owed).into_iter().filter(|&(_, owed)| owed > rate);
        *self = Self { owed: left.map(|(key, owed)| (key, owed - rate)).collect(), rate };
    }
}

pub fn of_message(requests: usize, bytes: usize) -> u32 {
    (requests as u32).max(of_bytes(bytes)).max(1)
}

/// Reading or writing so many bytes.
pub fn of_bytes(bytes: usize) -> u32 {
    (bytes / BYTES_PER_UNIT) as u32
}

/// Sending an event to so many members.
pub fn of_fanout(members: u32) -> u32 {
    members / MEMBERS_PER_UNIT
}

const SECONDS_FAR_BEHIND: u32 = 3;
const SECONDS_OWED_MAX: u32 = 30;
const BYTES_PER_UNIT: usize = 4096;
const MEMBERS_PER_UNIT: u32 = 16;
