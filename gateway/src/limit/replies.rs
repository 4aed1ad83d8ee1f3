//! Memory for answers that are far larger than the requests for them.
//!
//! It is set aside before a reading starts. Each size has a share of its own, so a few huge answers
//! keep no small one waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::protocol::Error;

pub struct Replies {
    /// For small, middling and large answers: what is free, and the whole, in KiB.
    shares: [(Arc<Semaphore>, u32); 3],
}

/// Memory that is set aside until this is dropped.
pub struct Reservation {
    permit: OwnedSemaphorePermit,
    /// The size of the answer that it is for.
    pub bytes: usize,
}

impl Replies {
    /// The sizes that a reading tries in turn. The last is the largest answer.
    pub const SIZES: [usize; 4] = [64 << 10, 512 << 10, 4 << 20, 32 << 20];

    pub fn new(limit: usize) -> Self {
        let share = |divisor: usize| {
            let kib = (limit / divisor / 1024).clamp(1, 1 << 28);
            (Arc::new(Semaphore::new(kib)), kib as u32)
        };
        Self { shares: [share(4), share(4), share(2)] }
    }

    /// Waits for room for an answer of `bytes`, in the order of asking.
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation, Error> {
        if let Ok(reservation) = self.reserve_now(bytes) {
            return Ok(reservation);
        }
        let (free, kib) = self.share_for(bytes);
        let permit = tokio::time::timeout(WAIT_MAX, free.acquire_many_owned(kib)).await;
        permit
            .ok()
            .and_then(Result::ok)
            .map(|permit| Reservation { permit, bytes })
            .ok_or_else(full)
    }

    pub fn reserve_now(&self, bytes: usize) -> Result<Reservation, Error> {
        let (free, kib) = self.share_for(bytes);
        free.try_acquire_many_owned(kib)
            .map(|permit| Reservation { permit, bytes })
            .map_err(|_| full())
    }

    pub fn bytes(&self) -> usize {
        self.shares
            .iter()
            .map(|(free, whole)| (*whole as usize - free.available_permits()) * 1024)
            .sum()
    }

    /// An answer that is larger than its whole share has that share to itself.
    fn share_for(&self, bytes: usize) -> (Arc<Semaphore>, u32) {
        let (free, whole) = &self.shares[Self::SIZES[..2].partition_point(|&size| size < bytes)];
        (free.clone(), kib_for(bytes).min(*whole as usize) as u32)
    }
}

impl Reservation {
    /// Gives back what an answer of `bytes` does not need.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.permit.split(self.permit.num_permits().saturating_sub(kib_for(bytes)));
        self.bytes = bytes;
    }

    /// A small answer, once it is queued, is under the limits of any other message.
    pub fn is_small(&self) -> bool {
        self.bytes <= Replies::SIZES[0]
    }
}

/// An answer is held twice: as it was read, and as it is sent.
fn kib_for(bytes: usize) -> usize {
    bytes.div_ceil(512)
}

fn full() -> Error {
    Error::too_many_requests().because("this node is at limits.reply_bytes")
}

const WAIT_MAX: Duration = Duration::from_secs(3);
