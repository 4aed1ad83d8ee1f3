//! Memory for answers that are far larger than the requests for them.
//!
//! The memory is reserved before a history or a presence is read. Small, middling and large answers
//! each have a share of their own, so a few huge answers keep no small one waiting.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Ledger;

pub struct Replies {
    /// For small, middling and large answers.
    shares: [Share; 3],
}

/// Its amounts are in KiB.
struct Share {
    free: Arc<Semaphore>,
    whole: usize,
    /// Counts the readings that wait for this share. The ledger's unit here is a reading, not a
    /// byte.
    waiting: Arc<Ledger>,
}

/// Memory that is set aside until this is dropped.
pub struct Reservation {
    permit: OwnedSemaphorePermit,
    waiting: Arc<Ledger>,
    /// The size of the answer that it is for.
    pub bytes: usize,
}

impl Replies {
    /// The sizes that a reading tries in turn. The last is the largest answer.
    pub const SIZES: [usize; 4] = [64 << 10, 512 << 10, 4 << 20, 32 << 20];

    pub fn new(limit: usize) -> Self {
        let share = |divisor: usize| {
            let whole = (limit / divisor / 1024).clamp(1, 1 << 28);
            Share { free: Arc::new(Semaphore::new(whole)), whole, waiting: Arc::default() }
        };
        Self { shares: [share(4), share(4), share(2)] }
    }

    /// Waits for room for an answer of `bytes`, in the order of asking.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let share = &self.shares[Self::SIZES[..2].partition_point(|&size| size < bytes)];
        // An answer that is larger than its whole share has that share to itself.
        let kib = kib_for(bytes).min(share.whole) as u32;
        let permit = match share.free.clone().try_acquire_many_owned(kib) {
            Ok(permit) => permit,
            Err(_) => {
                let _waiting = share.waiting.charge(1);
                share.free.clone().acquire_many_owned(kib).await.expect("it is never closed")
            }
        };
        Reservation { permit, waiting: share.waiting.clone(), bytes }
    }

    pub fn bytes(&self) -> usize {
        self.shares.iter().map(|share| (share.whole - share.free.available_permits()) * 1024).sum()
    }
}

impl Reservation {
    /// Whether another reading waits for room in the same share.
    pub fn is_wanted(&self) -> bool {
        self.waiting.bytes() > 0
    }

    /// Gives back what an answer of `bytes` does not need.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.permit.split(self.permit.num_permits().saturating_sub(kib_for(bytes)));
        self.bytes = bytes;
    }

    /// Whether the answer is small enough to need no reservation once it is queued. The limits on
    /// any other queued message then cover it.
    pub fn is_small(&self) -> bool {
        self.bytes <= Replies::SIZES[0]
    }
}

/// An answer is held twice: as it was read, and as it is sent.
fn kib_for(bytes: usize) -> usize {
    bytes.div_ceil(512)
}
