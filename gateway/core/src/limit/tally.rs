//! How many connections each user, and each address, has.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use siphasher::sip::SipHasher13;

/// Counts under a keyed hash of their owner, so an entry has one size. It is sharded so that no
/// table is large enough to stall a reactor while it doubles.
pub struct Tally {
    shards: [Arc<Shard>; 64],
    hasher: SipHasher13,
}

type Shard = Mutex<HashMap<u64, u32>>;

/// One connection's place in a tally, given up when this is dropped.
pub struct Permit {
    shard: Arc<Shard>,
    key: u64,
}

impl Tally {
    pub fn new(hash_key: &[u8; 16]) -> Self {
        let shards = std::array::from_fn(|_| Arc::default());
        Self { shards, hasher: SipHasher13::new_with_key(hash_key) }
    }

    /// Counts one more for `user`, unless it has `limit` already.
    pub fn take_for_user(&self, user: &str, limit: u32) -> Option<Permit> {
        self.take(self.hasher.hash(format!("user {user}").as_bytes()), limit)
    }

    /// Counts one more of `what` for `address`, unless it has `limit` already.
    pub fn take_for_address(&self, what: &str, address: IpAddr, limit: u32) -> Option<Permit> {
        self.take(self.hasher.hash(format!("{what} {address}").as_bytes()), limit)
    }

    /// Counts a connection that had a permit with this key in an earlier process.
    pub fn take_over(&self, key: u64) -> Option<Permit> {
        self.take(key, u32::MAX)
    }

    fn take(&self, key: u64, limit: u32) -> Option<Permit> {
        let shard = &self.shards[key as usize % self.shards.len()];
        let mut counts = shard.lock();
        let count = counts.entry(key).or_default();
        (*count < limit).then(|| {
            *count += 1;
            Permit { shard: shard.clone(), key }
        })
    }
}

impl Permit {
    pub fn key(&self) -> u64 {
        self.key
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
