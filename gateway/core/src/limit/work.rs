//! What a client's requests cost, in the unit of `limits.message_rate`: one plain command.

use std::collections::HashMap;
use std::hash::Hash;

/// The work that each client or user has asked for lately. Each second, one second's allowance is
/// taken off it. An idle client has no entry, and so costs nothing.
pub struct Usage<K> {
    used: HashMap<K, u32>,
    /// The allowance for one second.
    rate: u32,
    /// The most that anyone has used.
    highest: u32,
}

impl<K> Default for Usage<K> {
    fn default() -> Self {
        Self { used: HashMap::new(), rate: u32::MAX, highest: 0 }
    }
}

impl<K: Eq + Hash> Usage<K> {
    pub fn add(&mut self, key: K, work: u32) {
        let used = self.used.entry(key).or_default();
        *used = used.saturating_add(work).min(self.rate.saturating_mul(SECONDS_AHEAD_MAX));
        self.highest = self.highest.max(*used);
    }

    pub fn must_any_wait(&self) -> bool {
        self.highest >= self.rate
    }

    pub fn used(&self, key: &K) -> u32 {
        self.used.get(key).copied().unwrap_or(0)
    }

    /// Whether it has used up this second.
    pub fn must_wait(&self, key: &K) -> bool {
        self.used.get(key).is_some_and(|&used| used >= self.rate)
    }

    /// Whether it has used several seconds' allowance. A client that cannot be paused is then refused.
    pub fn is_far_behind(&self, key: &K) -> bool {
        self.used.get(key).is_some_and(|&used| used / SECONDS_FAR_BEHIND >= self.rate)
    }

    pub fn start_second(&mut self, rate: u32) {
        let left = std::mem::take(&mut self.used).into_iter().filter(|&(_, used)| used > rate);
        let used = left.map(|(key, used)| (key, used - rate)).collect();
        *self = Self { used, rate, highest: self.highest.saturating_sub(rate) };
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
const SECONDS_AHEAD_MAX: u32 = 30;
const BYTES_PER_UNIT: usize = 4096;
const MEMBERS_PER_UNIT: u32 = 16;
