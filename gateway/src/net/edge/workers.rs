//! The costly steps of handshakes. Each costs as much as a hundred deliveries, so it is a worker's.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use poller::SocketId;
use worker_pool::Pool;

use super::stream::{Refusal, Stream};
use crate::net::Options;

/// One reactor's way to the pool, and back.
pub struct Workers {
    pool: Arc<Pool<Step>>,
    returns: Arc<Returns>,
}

pub struct Step {
    id: SocketId,
    stream: Stream,
    options: Arc<Options>,
    returns: Arc<Returns>,
}

pub struct Done {
    pub id: SocketId,
    pub stream: Stream,
    pub outcome: Result<(), Refusal>,
}

struct Returns {
    #[expect(clippy::vec_box, reason = "a vector that grows would leave copies of keys behind")]
    done: Mutex<Vec<Box<Done>>>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Workers {
    /// `wake` must end the reactor's wait.
    pub fn new(pool: Arc<Pool<Step>>, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        Self { pool, returns: Arc::new(Returns { done: Mutex::default(), wake }) }
    }

    /// Returns whether there was room.
    pub fn submit(&self, id: SocketId, stream: Stream, options: Arc<Options>) -> bool {
        let step = Step { id, stream, options, returns: self.returns.clone() };
        let mut steps = VecDeque::from([(u64::from(id.slot()), step)]);
        self.pool.submit(&mut steps);
        steps.is_empty()
    }

    pub fn take_done(&self) -> impl Iterator<Item = Box<Done>> + use<> {
        mem::take(&mut *self.returns.done.lock()).into_iter()
    }
}

impl Step {
    pub fn run(self) {
        let Self { id, stream, options, returns } = self;
        let mut done = Box::new(Done { id, stream, outcome: Ok(()) });
        let identity = options.tls.as_ref().expect("only a restart turns TLS off");
        done.outcome = done.stream.work(identity);
        let mut all = returns.done.lock();
        all.push(done);
        // Whoever added the first has woken the reactor.
        if all.len() == 1 {
            drop(all);
            (returns.wake)();
        }
    }
}
