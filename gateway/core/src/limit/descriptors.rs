//! Descriptors held back from clients.
//!
//! A process that has used its last descriptor cannot answer a health check, reconnect to its
//! broker or even say 503. So two reserves of the same size are kept: one for plain requests on the
//! public port, and one for the control plane.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub struct Descriptors {
    sockets: AtomicUsize,
    clients: AtomicUsize,
    sockets_max: usize,
    reserve: usize,
}

impl Descriptors {
    /// For a process that may open `limit` descriptors, and has `open` of its own.
    pub fn new(limit: usize, open: usize) -> Self {
        let reserve = (limit / 256).clamp(8, 1024);
        let (sockets, clients) = Default::default();
        Self { sockets, clients, sockets_max: limit.saturating_sub(open + reserve), reserve }
    }

    pub fn clients_max(&self) -> usize {
        self.sockets_max.saturating_sub(self.reserve)
    }

    /// Whether a reactor may accept another socket.
    pub fn has_room(&self) -> bool {
        self.sockets.load(Relaxed) < self.sockets_max
    }

    /// The sockets that the reactors hold, be they clients or not.
    pub fn sockets(&self) -> usize {
        self.sockets.load(Relaxed)
    }

    /// The sockets that have upgraded or are streaming.
    pub fn clients(&self) -> usize {
        self.clients.load(Relaxed)
    }

    pub fn count_open(&self) {
        self.sockets.fetch_add(1, Relaxed);
    }

    /// An open socket has become a client.
    pub fn count_client(&self) {
        self.clients.fetch_add(1, Relaxed);
    }

    pub fn count_close(&self, was_client: bool) {
        self.sockets.fetch_sub(1, Relaxed);
        self.clients.fetch_sub(was_client.into(), Relaxed);
    }
}
