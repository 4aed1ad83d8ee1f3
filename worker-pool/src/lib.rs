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
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::{io, mem};

use parking_lot::{Condvar, Mutex};

/// Threads that run jobs of type `J`. Dropping it finishes the queued jobs and joins the threads.
pub struct Pool<J> {
    shared: Arc<Shared<J>>,
    capacity: usize,
    threads: Vec<JoinHandle<()>>,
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
        let lanes = (0..workers.get()).map(|_| Lane::new()).collect();
        let shared = Arc::new(Shared { lanes, queued: AtomicUsize::new(0) });
        let handler = Arc::new(handler);
        // The pool exists before its threads, so that a failed spawn stops the earlier ones.
        let mut pool = Self { shared, capacity: capacity.get(), threads: Vec::new() };
        for index in 0..workers.get() {
            let (shared, handler) = (Arc::clone(&pool.shared), Arc::clone(&handler));
            let thread = thread::Builder::new().name(format!("{name}-{index}"));
            pool.threads.push(thread.spawn(move || shared.work(index, &*handler))?);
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
        let mut sleepers = Vec::new();
        for (key, job) in jobs.drain(..self.reserve(jobs.len())) {
            let lane = self.shared.lane(key);
            let mut queue = lane.queue.lock();
            queue.jobs.push_back(job);
            if mem::take(&mut queue.needs_wake) {
                sleepers.push(lane);
            }
        }
        for lane in sleepers {
            lane.wake.notify_one();
        }
    }

    /// How many jobs wait for a worker. Those already given to the handler do not count.
    pub fn queued(&self) -> usize {
        self.shared.queued.load(Relaxed)
    }

    /// Claims room for up to `wanted` jobs, and returns for how many.
    fn reserve(&self, wanted: usize) -> usize {
        let mut granted = 0;
        // An error says only that nothing was granted, which spares a write to a shared line.
        let _ = self.shared.queued.try_update(Relaxed, Relaxed, |queued| {
            granted = wanted.min(self.capacity - queued);
            (granted > 0).then_some(queued + granted)
        });
        granted
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        for lane in &self.shared.lanes {
            lane.queue.lock().is_closed = true;
            lane.wake.notify_one();
        }
        for thread in self.threads.drain(..) {
            // A worker's panic was reported when it happened.
            let _ = thread.join();
        }
    }
}

struct Shared<J> {
    lanes: Box<[Lane<J>]>,
    /// Jobs in all lanes, and those about to be put there. It only counts: the lanes' locks order
    /// the jobs themselves.
    queued: AtomicUsize,
}

impl<J> Shared<J> {
    fn lane(&self, key: u64) -> &Lane<J> {
        // Keys are often packed fields that differ in a few bits, so a bare remainder, or even one
        // multiplication, would leave workers unused.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        &self.lanes[hash as usize % self.lanes.len()]
    }

    fn work(&self, index: usize, handler: &impl Fn(&mut Vec<J>)) {
        let mut batch = Vec::with_capacity(BATCH_JOBS_MAX);
        while self.lanes[index].next_batch(&mut batch) {
            self.queued.fetch_sub(batch.len(), Relaxed);
            handler(&mut batch);
            batch.clear();
        }
    }
}

/// One worker's queue. The lock is held to move jobs, never to run them.
struct Lane<J> {
    queue: Mutex<Queue<J>>,
    wake: Condvar,
}

impl<J> Lane<J> {
    fn new() -> Self {
        let queue = Queue { jobs: VecDeque::new(), needs_wake: false, is_closed: false };
        Self { queue: Mutex::new(queue), wake: Condvar::new() }
    }

    /// Waits for jobs and moves some to `batch`. Returns false once there will be no more.
    fn next_batch(&self, batch: &mut Vec<J>) -> bool {
        let mut queue = self.queue.lock();
        while queue.jobs.is_empty() && !queue.is_closed {
            queue.needs_wake = true;
            self.wake.wait(&mut queue);
        }
        let count = queue.jobs.len().min(BATCH_JOBS_MAX);
        batch.extend(queue.jobs.drain(..count));
        count > 0
    }
}

struct Queue<J> {
    jobs: VecDeque<J>,
    /// The worker sleeps, and no submitter has yet taken on waking it.
    needs_wake: bool,
    is_closed: bool,
}

/// Enough to share out the cost of a wake-up, and few enough that the first answer is not held up.
const BATCH_JOBS_MAX: usize = 32;
