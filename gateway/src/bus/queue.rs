//! The bounded queue between the broker and whoever carries out its messages.
//!
//! A broker cannot be asked to slow down, so when this is full, messages are dropped and a gap is
//! queued in their place.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::mpsc;

#[derive(Debug, PartialEq)]
pub enum Signal {
    Message {
        subject: usize,
        body: Bytes,
    },
    /// The subscription is confirmed. Whatever was published while it was not is lost.
    Up,
    Down,
    /// The queue overflowed.
    Gap,
}

pub(super) fn new(bytes_max: usize) -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let level = Arc::<Level>::default();
    (
        Sender { channel: sender, level: level.clone(), bytes_max },
        Receiver { channel: receiver, level },
    )
}

pub(super) struct Sender {
    channel: mpsc::UnboundedSender<Signal>,
    level: Arc<Level>,
    bytes_max: usize,
}

pub struct Receiver {
    channel: mpsc::UnboundedReceiver<Signal>,
    level: Arc<Level>,
}

#[derive(Default)]
struct Level {
    bytes: AtomicUsize,
    /// A gap that is still queued will cover every drop until it is received.
    gap_queued: AtomicBool,
}

impl Sender {
    pub fn push(&self, subject: usize, body: Bytes) {
        if self.level.bytes.load(Relaxed) < self.bytes_max {
            self.level.bytes.fetch_add(cost(&body), Relaxed);
            self.signal(Signal::Message { subject, body });
        } else if !self.level.gap_queued.swap(true, Relaxed) {
            self.signal(Signal::Gap);
        }
    }

    pub fn signal(&self, signal: Signal) {
        // The receiver is gone only when the process is ending.
        let _ = self.channel.send(signal);
    }
}

impl Receiver {
    /// Waits for signals, and appends as many as are queued, up to a batch.
    pub async fn receive(&mut self, signals: &mut Vec<Signal>) {
        let start = signals.len();
        self.channel.recv_many(signals, BATCH_MAX).await;
        for signal in &signals[start..] {
            match signal {
                Signal::Message { body, .. } => _ = self.level.bytes.fetch_sub(cost(body), Relaxed),
                Signal::Gap => self.level.gap_queued.store(false, Relaxed),
                Signal::Up | Signal::Down => {}
            }
        }
    }
}

fn cost(body: &Bytes) -> usize {
    body.len() + size_of::<Signal>()
}

const BATCH_MAX: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_run_of_drops_is_followed_by_one_gap() {
        let (sender, mut receiver) = new(1);
        for _ in 0..2 {
            ["kept", "lost", "lost"].into_iter().for_each(|body| sender.push(0, body.into()));
            let mut signals = Vec::new();
            receiver.receive(&mut signals).await;
            assert_eq!(signals, [Signal::Message { subject: 0, body: "kept".into() }, Signal::Gap]);
        }
    }
}
