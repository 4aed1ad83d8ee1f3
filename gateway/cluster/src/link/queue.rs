//! The bounded queue between the broker and whoever carries out its messages.
//!
//! A broker cannot be asked to slow down, so when this is full, messages are dropped and a gap is
//! queued in their place.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug, PartialEq)]
pub enum Signal {
    /// The index of a subject, and what came on it.
    Message(usize, Bytes),
    /// The previous process may have carried this message out too. It follows the message itself.
    MaybeRepeated(usize, Bytes),
    /// The subscription is confirmed. Whatever was published while it was not is lost.
    Up,
    /// The subscription goes on from the previous process's, with nothing lost.
    Resumed,
    Down,
    /// Messages were lost although the link held: within the broker, or because the queue was full.
    Gap,
}

impl Signal {
    /// The memory that it takes, or zero for a signal that is never dropped.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Message(_, body) | Self::MaybeRepeated(_, body) => body.len() + size_of::<Self>(),
            _ => 0,
        }
    }
}

/// A signal, and the highest order among the heartbeats that came before it. That order serves as
/// the time at which the signal passed the broker: nodes agree on it even if one reads it much
/// later.
pub type Timed = (Signal, u64);

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    signals: VecDeque<Timed>,
    /// The highest order among the heartbeats that have come.
    order: u64,
    bytes: usize,
    /// A gap that is still queued will cover every drop until it is received.
    gap_queued: bool,
    /// The last batch is still being carried out.
    is_busy: bool,
}

impl Queue {
    pub(super) fn note_heartbeat(&self, order: u64) {
        let mut state = self.state.lock();
        state.order = state.order.max(order);
    }

    pub(super) fn push(&self, signal: Signal, bytes_max: usize) {
        let state = &mut *self.state.lock();
        if signal.bytes() == 0 || state.bytes < bytes_max {
            state.bytes += signal.bytes();
            state.signals.push_back((signal, state.order));
        } else if !std::mem::replace(&mut state.gap_queued, true) {
            state.signals.push_back((Signal::Gap, state.order));
        }
        if state.signals.len() == 1 {
            self.filled.notify_one();
        }
    }

    /// Waits for signals, and appends as many as are queued, up to a batch. Asking says that the
    /// batch before has been carried out.
    pub async fn receive(&self, signals: &mut Vec<Timed>) {
        tokio::task::coop::consume_budget().await;
        while !self.take(signals) {
            self.emptied.notify_waiters();
            self.filled.notified().await;
        }
    }

    /// Completes when all that was queued has been carried out.
    pub(super) async fn done(&self) {
        let is_done = |state: &State| state.signals.is_empty() && !state.is_busy;
        while !is_done(&self.state.lock()) {
            self.emptied.notified().await;
        }
    }

    fn take(&self, signals: &mut Vec<Timed>) -> bool {
        let State { signals: queued, bytes, gap_queued, is_busy, .. } = &mut *self.state.lock();
        *is_busy = !queued.is_empty();
        for (signal, order) in queued.drain(..queued.len().min(BATCH_MAX)) {
            *bytes -= signal.bytes();
            *gap_queued &= signal != Signal::Gap;
            signals.push((signal, order));
        }
        if !*is_busy {
            queued.shrink_to(BATCH_MAX);
        }
        *is_busy
    }
}

const BATCH_MAX: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_run_of_drops_is_followed_by_one_gap() {
        let queue = Queue::default();
        let message = |body: &'static str| Signal::Message(0, body.into());
        for _ in 0..2 {
            ["kept", "lost", "lost"].into_iter().for_each(|body| queue.push(message(body), 1));
            let mut signals = Vec::new();
            queue.receive(&mut signals).await;
            assert_eq!(signals, [(message("kept"), 0), (Signal::Gap, 0)]);
        }
    }
}
