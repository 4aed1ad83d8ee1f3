//! Messages that have been carried out, and are acknowledged once coalescing holds none of their
//! events. Reading goes on meanwhile, or no later event could take a held one's place.

use std::collections::VecDeque;

use doorbell_cluster::{Coalescer, Watch};

/// A `T` is what the broker needs in order to acknowledge a message.
pub struct Unacknowledged<T>(VecDeque<(T, Vec<Watch>)>);

impl<T> Unacknowledged<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn push(&mut self, message: T, watches: Vec<Watch>) {
        self.0.push_back((message, watches));
    }

    /// While this is true, the reader must take no new message.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MESSAGES_MAX
    }

    /// Oldest first.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.0.iter().map(|(message, _)| message)
    }

    /// Takes all that may be acknowledged.
    pub fn take_done(&mut self, coalescer: &Coalescer) -> Vec<T> {
        let mut done = Vec::new();
        for (message, mut watches) in std::mem::take(&mut self.0) {
            match is_done(&mut watches, coalescer) {
                true => done.push(message),
                false => self.push(message, watches),
            }
        }
        done
    }

    /// For a broker in which to acknowledge a message is to acknowledge all before it. Takes those
    /// that may be, oldest first.
    #[cfg(any(feature = "kafka", feature = "mongodb"))]
    pub fn take_done_in_order(&mut self, coalescer: &Coalescer) -> Vec<T> {
        let next = || self.0.pop_front_if(|(_, watches)| is_done(watches, coalescer));
        std::iter::from_fn(next).map(|(message, _)| message).collect()
    }
}

fn is_done(watches: &mut Vec<Watch>, coalescer: &Coalescer) -> bool {
    watches.retain_mut(|watch| !coalescer.has_gone_out(watch));
    watches.is_empty()
}

const MESSAGES_MAX: usize = 10_000;
