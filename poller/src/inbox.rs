//! How other threads reach a poller's thread.

use std::collections::VecDeque;
use std::mem;

use parking_lot::Mutex;

/// Messages for one thread, in order, with a wake-up only when that thread is asleep.
///
/// The inbox never refuses a message, because most cannot be dropped. Bounding it is the senders'
/// job: they take on no more work than they have budget for.
pub struct Inbox<M> {
    state: Mutex<State<M>>,
    wake: Box<dyn Fn() + Send + Sync>,
}

struct State<M> {
    messages: VecDeque<M>,
    asleep: bool,
}

impl<M> Inbox<M> {
    /// `wake` must end the owner's wait: see [`Epoll::waker`](crate::Epoll::waker).
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let state = State { messages: VecDeque::new(), asleep: false };
        Self { state: Mutex::new(state), wake: Box::new(wake) }
    }

    /// Adds a message and wakes the owner.
    pub fn send(&self, message: M) {
        self.push(message);
        self.wake();
    }

    /// Adds a message and lets the owner sleep on. Call [`wake`](Self::wake) after the batch.
    pub fn push(&self, message: M) {
        self.state.lock().messages.push_back(message);
    }

    /// Wakes the owner, at the cost of a system call only if it is asleep.
    pub fn wake(&self) {
        let asleep = mem::take(&mut self.state.lock().asleep);
        if asleep {
            (self.wake)();
        }
    }

    /// For the owner, before it waits: whether it may block. If so, the next message wakes it.
    pub fn may_sleep(&self) -> bool {
        let mut state = self.state.lock();
        state.asleep = state.messages.is_empty();
        state.asleep
    }

    /// For the owner, after it waits: moves the oldest `limit` messages to the back of `taken`.
    pub fn take(&self, limit: usize, taken: &mut VecDeque<M>) {
        let mut state = self.state.lock();
        state.asleep = false;
        let count = state.messages.len().min(limit);
        taken.extend(state.messages.drain(..count));
        if state.messages.is_empty() {
            state.messages.shrink_to(CAPACITY_KEPT);
        }
    }

    /// How many messages wait.
    pub fn depth(&self) -> usize {
        self.state.lock().messages.len()
    }
}

/// Room for an ordinary batch. What a burst took beyond it is given back.
const CAPACITY_KEPT: usize = 256;

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn only_the_first_message_to_a_sleeping_owner_wakes_it() {
        let wakes = Arc::new(AtomicUsize::new(0));
        let counted = wakes.clone();
        let inbox = Inbox::new(move || _ = counted.fetch_add(1, Relaxed));
        let mut taken = VecDeque::new();

        inbox.send(1);
        assert!(!inbox.may_sleep());
        inbox.take(8, &mut taken);
        assert!(inbox.may_sleep());
        inbox.send(2);
        inbox.send(3);
        inbox.take(1, &mut taken);
        assert_eq!((wakes.load(Relaxed), taken, inbox.depth()), (1, [1, 2].into(), 1));
    }
}
