//! How many connections each user, or each address, has.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;

/// Counts under a keyed hash of their owner, so an entry has one size. It is sharded so that no
/// table is large enough to stall a reactor while it doubles.
pub struct Tally {
    shards: [Arc<Shard>; 64],
    hasher: RandomState,
}

type Shard = Mutex<HashMap<u64, u32>>;

/// One connection's place in a tally, given up when this is dropped.
pub struct Permit {
    shard: Arc<Shard>,
    key: u64,
}

impl Tally {
    /// Counts one more for `owner`, unless it has `limit` already.
    pub fn take(&self, owner: impl Hash, limit: u32) -> Option<Permit> {
        let key = self.hasher.hash_one(owner);
        let shard = &self.shards[key as usize % self.shards.len()];
        let mut counts = shard.lock();
        let count = counts.entry(key).or_default();
        (*count < limit).then(|| {
            *count += 1;
            Permit { shard: shard.clone(), key }
        })
    }
}

impl Default for Tally {
    fn default() -> Self {
        Self { shards: std::array::from_fn(|_| Arc::default()), hasher: RandomState::new() }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.shard.lock();
        match counts.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&self.key),
        }
    }
}
