//! Fixed threads behind a bounded queue, for an event loop that must never wait.
//!
//! Jobs of one key run one after another, in the order submitted. A full pool is an ordinary
//! answer: the jobs that do not fit stay with the caller. Jobs cross in batches both ways, because
//! waking a thread costs more than most of them do.
//!
//! The pool does not return results, grow, or move work between threads: a key belongs to one
//! worker, so a slow job delays the other keys of that worker.
//!
//! ```
//! use std::collections::VecDeque;
//! use std::num::NonZeroUsize;
//! use std::sync::mpsc;
//!
//! let (answers, answered) = mpsc::channel();
//! let two = NonZeroUsize::new(2).unwrap();
//! let pool = worker_pool::Pool::new("square", two, two, move |jobs: &mut Vec<u32>| {
//!     jobs.drain(..).for_each(|n| answers.send(n * n).unwrap());
//! })?;
//!
//! let key = 7;
//! let mut jobs = VecDeque::from([(key, 1), (key, 2), (key, 3)]);
//! pool.submit(&mut jobs);
//! assert_eq!(jobs, [(key, 3)], "there was room for two");
//!
//! drop(pool);
//! assert_eq!(answered.iter().collect::<Vec<_>>(), [1, 4]);
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::{io, iter};

use crossbeam_queue::SegQueue;
use crossbeam_utils::sync::{Parker, Unparker};

/// Threads that run jobs of type `J`. Dropping it finishes the queued jobs and joins the threads.
pub struct Pool<J> {
    shared: Arc<Shared<J>>,
    capacity: usize,
    threads: Vec<(JoinHandle<()>, Unparker)>,
}

impl<J: Send + 'static> Pool<J> {
    /// Starts `workers` threads called `name-0`, `name-1` and so on, with room for `capacity` jobs
    /// to wait between them.
    ///
    /// A worker gives `handler` up to 32 jobs at a time, oldest first, and drops any that it leaves
    /// in the vector. The handler must not panic: that ends its worker, whose keys then never run.
    pub fn new(
        name: &str,
        workers: NonZeroUsize,
        capacity: NonZeroUsize,
        handler: impl Fn(&mut Vec<J>) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let queues = (0..workers.get()).map(|_| SegQueue::new()).collect();
        let (queued, is_closed) = Default::default();
        let shared = Arc::new(Shared { queues, queued, is_closed });
        let handler = Arc::new(handler);
        // The pool exists before its threads, so that a failed spawn stops the earlier ones.
        let mut pool = Self { shared, capacity: capacity.get(), threads: Vec::new() };
        for index in 0..workers.get() {
            let (shared, handler) = (Arc::clone(&pool.shared), Arc::clone(&handler));
            let thread = thread::Builder::new().name(format!("{name}-{index}"));
            let parker = Parker::new();
            let unparker = parker.unparker().clone();
            pool.threads
                .push((thread.spawn(move || shared.work(index, &parker, &*handler))?, unparker));
        }
        Ok(pool)
    }
}

impl<J> Pool<J> {
    /// Takes as many keyed jobs from the front of `jobs` as there is room for, and never waits for
    /// more. The rest stay in order, so no job overtakes one that was refused.
    ///
    /// The cost follows the number taken, and each worker is woken at most once.
    pub fn submit(&self, jobs: &mut VecDeque<(u64, J)>) {
        let mut workers = Vec::new();
        for (key, job) in jobs.drain(..self.reserve(jobs.len())) {
            let worker = self.shared.worker(key);
            self.shared.queues[worker].push(job);
            workers.push(worker);
        }
        workers.sort_unstable();
        workers.dedup();
        workers.into_iter().for_each(|worker| self.threads[worker].1.unpark());
    }

    /// How many jobs wait for a worker. Those already given to the handler do not count.
    pub fn queued(&self) -> usize {
        self.shared.queued.load(Relaxed)
    }

    /// Claims room for up to `wanted` jobs, and returns for how many.
    fn reserve(&self, wanted: usize) -> usize {
        let mut granted = 0;
        // An error means only that nothing was granted. The counter is then not written, which
        // spares the other cores a cache miss.
        let _ = self.shared.queued.try_update(Relaxed, Relaxed, |queued| {
            granted = wanted.min(self.capacity - queued);
            (granted > 0).then_some(queued + granted)
        });
        granted
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Release);
        for (thread, unparker) in self.threads.drain(..) {
            unparker.unpark();
            // A worker's panic was reported when it happened.
            let _ = thread.join();
        }
    }
}

struct Shared<J> {
    /// One for each worker.
    queues: Box<[SegQueue<J>]>,
    /// Jobs in all queues, and those about to be put there. This count is what bounds the queues.
    queued: AtomicUsize,
    is_closed: AtomicBool,
}

impl<J> Shared<J> {
    fn worker(&self, key: u64) -> usize {
        // Keys are often packed fields that differ in a few bits, so a bare remainder, or even one
        // multiplication, would leave workers unused.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        hash as usize % self.queues.len()
    }

    fn work(&self, index: usize, parker: &Parker, handler: &impl Fn(&mut Vec<J>)) {
        let mut batch = Vec::with_capacity(BATCH_JOBS_MAX);
        loop {
            // Read before the queue, so that no job that was submitted before the close is missed.
            let is_closed = self.is_closed.load(Acquire);
            batch.extend(iter::from_fn(|| self.queues[index].pop()).take(BATCH_JOBS_MAX));
            match batch.len() {
                0 if is_closed => return,
                0 => parker.park(),
                count => {
                    self.queued.fetch_sub(count, Relaxed);
                    handler(&mut batch);
                    batch.clear();
                }
            }
        }
    }
}

/// Enough to share out the cost of a wake-up, and few enough that the first answer is not held up.
const BATCH_JOBS_MAX: usize = 32;
