//! A worker pool that runs a job only when the test says so.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::hub::ConnectionId;
use crate::reactor::{Helpers, Work};

#[derive(Clone)]
pub struct FakePool {
    queued: Arc<Mutex<VecDeque<Work>>>,
    capacity: usize,
}

impl FakePool {
    pub fn new(capacity: usize) -> Self {
        Self { queued: Arc::default(), capacity }
    }

    /// Any queued job. A connection has at most one, so every order is one that could happen.
    pub fn take_any(&self) -> Option<Work> {
        let mut queued = self.queued.lock();
        let index = fastrand::usize(..queued.len().max(1));
        queued.swap_remove_back(index)
    }
}

impl Helpers for FakePool {
    fn compute(&self, work: &mut VecDeque<(u64, Work)>) {
        let mut queued = self.queued.lock();
        let taken = work.len().min(self.capacity - queued.len());
        queued.extend(work.drain(..taken).map(|(_, work)| work));
    }

    fn respond(&self, _: ConnectionId, request: http::Request<Bytes>) {
        panic!("no simulated client makes a plain request, yet here is one for {}", request.uri());
    }
}
