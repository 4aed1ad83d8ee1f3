//! How other threads reach a poller's thread.

use std::collections::VecDeque;
use std::iter;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use crossbeam_queue::SegQueue;

/// Messages for one thread, in order, with a wake-up only when that thread is asleep.
///
/// The inbox never refuses a message, because most cannot be dropped. Bounding it is the senders'
/// job: they take on no more work than they have budget for.
pub struct Inbox<M> {
    messages: SegQueue<M>,
    /// The owner sets this and then looks at the queue. A sender adds to the queue and then looks
    /// at this. Each has a fence between its two steps, so at least one sees the other's first step.
    is_asleep: AtomicBool,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl<M> Inbox<M> {
    /// `wake` must end the owner's wait: see [`Epoll::waker`](crate::Epoll::waker).
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self { messages: SegQueue::new(), is_asleep: AtomicBool::new(false), wake: Box::new(wake) }
    }

    /// Adds a message and wakes the owner.
    pub fn send(&self, message: M) {
        self.push(message);
        self.wake();
    }

    /// Adds a message and lets the owner sleep on. Call [`wake`](Self::wake) after the batch.
    pub fn push(&self, message: M) {
        self.messages.push(message);
    }

    /// Wakes the owner, at the cost of a system call only if it is asleep.
    pub fn wake(&self) {
        fence(SeqCst);
        if self.is_asleep.swap(false, Relaxed) {
            (self.wake)();
        }
    }

    /// For the owner, before it waits: whether it may block. If so, the next message wakes it.
    pub fn may_sleep(&self) -> bool {
        self.is_asleep.store(true, Relaxed);
        fence(SeqCst);
        let is_empty = self.messages.is_empty();
        if !is_empty {
            self.is_asleep.store(false, Relaxed);
        }
        is_empty
    }

    /// For the owner, after it waits: moves the oldest `limit` messages to the back of `taken`.
    pub fn take(&self, limit: usize, taken: &mut VecDeque<M>) {
        self.is_asleep.store(false, Relaxed);
        taken.extend(iter::from_fn(|| self.messages.pop()).take(limit));
    }

    /// How many messages wait.
    pub fn depth(&self) -> usize {
        self.messages.len()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;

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
