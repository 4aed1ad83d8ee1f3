//! The pool's promises: order within a key, a bound in total, and no job lost.

use std::collections::{HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use worker_pool::Pool;

#[test]
fn each_keys_jobs_run_once_and_in_order_under_competing_submitters() {
    const KEYS: u64 = 12;
    const JOBS_PER_KEY: u32 = 300;
    let (pool, ran) = pool(3, 16, |job: (u64, u32)| job);
    thread::scope(|scope| {
        for keys in [0..4, 4..8, 8..KEYS] {
            let pool = &pool;
            scope.spawn(move || {
                let round = |n| keys.clone().map(move |key| (key, (key, n)));
                let mut jobs: VecDeque<_> = (0..JOBS_PER_KEY).flat_map(round).collect();
                while !jobs.is_empty() {
                    pool.submit(&mut jobs);
                    assert!(pool.queued() <= 16);
                    thread::yield_now();
                }
            });
        }
    });
    drop(pool);

    let ran: Vec<_> = ran.iter().collect();
    for key in 0..KEYS {
        let numbers = ran.iter().filter(|job| job.0 == key).map(|job| job.1);
        assert!(numbers.eq(0..JOBS_PER_KEY), "key {key}");
    }
}

#[test]
fn a_full_pool_leaves_jobs_in_order_and_takes_them_once_there_is_room() {
    let gate = Arc::new(Mutex::new(()));
    let closed_gate = Arc::clone(&gate);
    let (start, started) = mpsc::channel();
    let (pool, ran) = pool(1, 2, move |job: u32| {
        start.send(()).unwrap();
        drop(gate.lock());
        job
    });
    let closed_gate = closed_gate.lock();
    pool.submit(&mut VecDeque::from([(0, 0)]));
    started.recv_timeout(PATIENCE).unwrap();
    assert_eq!(pool.queued(), 0, "a running job does not count");

    let mut jobs = VecDeque::from([(1, 1), (2, 2), (1, 3), (2, 4)]);
    for _ in 0..2 {
        pool.submit(&mut jobs);
        assert_eq!(jobs, [(1, 3), (2, 4)]);
        assert_eq!(pool.queued(), 2);
    }

    drop(closed_gate);
    assert_eq!([(); 3].map(|()| ran.recv_timeout(PATIENCE).unwrap()), [0, 1, 2]);
    pool.submit(&mut jobs);
    assert_eq!([(); 2].map(|()| ran.recv_timeout(PATIENCE).unwrap()), [3, 4]);
}

#[test]
fn a_sleeping_worker_wakes_for_every_job() {
    let (pool, ran) = pool(2, 1, |job: u64| job);
    for job in 0..2000 {
        pool.submit(&mut VecDeque::from([(job, job)]));
        assert_eq!(ran.recv_timeout(PATIENCE), Ok(job));
    }
}

#[test]
fn keys_that_differ_only_in_high_or_low_bits_reach_every_worker() {
    for shift in [0, 2, 32, 48] {
        let (pool, ran) = pool(4, 64, |()| thread::current().name().unwrap().to_owned());
        pool.submit(&mut (0..64).map(|key| (key << shift, ())).collect());
        drop(pool);
        let expected: HashSet<_> = (0..4).map(|index| format!("test-{index}")).collect();
        assert_eq!(ran.iter().collect::<HashSet<_>>(), expected, "shift {shift}");
    }
}

#[test]
fn dropping_finishes_the_queue_in_small_batches() {
    let (send, sizes) = mpsc::channel();
    // The handler leaves its jobs in the batch, and must not be given them again.
    let handler = move |jobs: &mut Vec<()>| send.send(jobs.len()).unwrap();
    let pool = Pool::new("test", count(1), count(1000), handler).unwrap();
    pool.submit(&mut vec![(0, ()); 1000].into());
    drop(pool);

    let sizes: Vec<_> = sizes.try_iter().collect();
    assert_eq!(sizes.iter().sum::<usize>(), 1000);
    assert!(sizes.iter().all(|size| (1..=32).contains(size)), "{sizes:?}");
}

/// A pool that applies `run` to each job, and the results as they come.
fn pool<J: Send + 'static, R: Send + 'static>(
    workers: usize,
    capacity: usize,
    run: impl Fn(J) -> R + Send + Sync + 'static,
) -> (Pool<J>, mpsc::Receiver<R>) {
    let (send, results) = mpsc::channel();
    let handler = move |jobs: &mut Vec<J>| jobs.drain(..).for_each(|job| _ = send.send(run(job)));
    (Pool::new("test", count(workers), count(capacity), handler).unwrap(), results)
}

fn count(n: usize) -> NonZeroUsize {
    NonZeroUsize::new(n).unwrap()
}

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(30);
