//! A worker pool and a control plane that do something only when the test says so.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use doorbell_core::hub::ConnectionId;
use parking_lot::Mutex;

use crate::net::reactor::{Helpers, Step, Task, Work};

#[derive(Clone)]
pub struct FakePool {
    queued: Arc<Mutex<VecDeque<Work>>>,
    capacity: usize,
    tasks: Arc<Mutex<Vec<(ConnectionId, Task)>>>,
}

impl FakePool {
    pub fn new(capacity: usize) -> Self {
        Self { queued: Arc::default(), capacity, tasks: Arc::default() }
    }

    /// Runs any job, or polls any task once. A connection has at most one of either, so every order
    /// is one that could happen. `None` means that there was nothing to do.
    pub fn run_any(&self) -> Option<Poll<(ConnectionId, Step)>> {
        let (mut queued, mut tasks) = (self.queued.lock(), self.tasks.lock());
        let index = fastrand::choice(0..queued.len() + tasks.len())?;
        let Some(index) = index.checked_sub(queued.len()) else {
            let Work { connection, job } = queued.swap_remove_back(index)?;
            return Some(Poll::Ready((connection, job())));
        };
        let step = tasks[index].1.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        Some(step.map(|step| (tasks.swap_remove(index).0, step)))
    }
}

impl Helpers for FakePool {
    fn compute(&self, work: &mut VecDeque<(u64, Work)>) {
        let mut queued = self.queued.lock();
        let taken = work.len().min(self.capacity - queued.len());
        queued.extend(work.drain(..taken).map(|(_, work)| work));
    }

    fn spawn(&self, connection: ConnectionId, task: Task) {
        self.tasks.lock().push((connection, task));
    }

    fn respond(&self, _: ConnectionId, request: http::Request<Bytes>) {
        panic!("no simulated client makes a plain request, yet here is one for {}", request.uri());
    }
}
