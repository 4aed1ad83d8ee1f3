//! Descriptors held back from clients.
//!
//! A process that has used its last descriptor cannot answer a health check, reconnect to its
//! broker or even say 503. So clients stop two steps short of the limit. The first step is for
//! requests on the public port, and the second for the control plane.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Descriptors {
    sockets: AtomicUsize,
    sockets_max: usize,
    step: usize,
}

impl Descriptors {
    /// For a process that may open `limit` descriptors, and has `open` of its own.
    pub fn new(limit: usize, open: usize) -> Self {
        let step = (limit / 256).clamp(8, 1024);
        Self { sockets: AtomicUsize::new(0), sockets_max: limit.saturating_sub(open + step), step }
    }

    pub fn clients_max(&self) -> usize {
        self.sockets_max.saturating_sub(self.step)
    }

    /// Whether a reactor may accept another socket.
    pub fn has_room(&self) -> bool {
        self.sockets.load(Relaxed) < self.sockets_max
    }

    /// The sockets that the reactors hold, be they clients or not.
    pub fn sockets(&self) -> usize {
        self.sockets.load(Relaxed)
    }

    pub fn count_open(&self) {
        self.sockets.fetch_add(1, Relaxed);
    }

    pub fn count_close(&self) {
        self.sockets.fetch_sub(1, Relaxed);
    }
}
