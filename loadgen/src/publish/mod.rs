//! Publishing on a fixed schedule, however slowly the gateways answer.
//!
//! One thread does nothing but release each call when it is due, since an async timer would add up
//! to a millisecond to every latency. Calls then queue on lanes. An event carries the moment it
//! was due, so the time it spends there counts, and a stall shows in every event that it delayed.

mod callers;
mod lane;
mod schedule;
mod sink;

use std::sync::Arc;
use std::sync::mpsc::{self as std_mpsc, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::callers::Callers;
use self::lane::{Cargo, Lane, Queued};
use self::schedule::Lanes;
pub use self::schedule::Schedule;
pub use self::sink::{Answer, Sink, batch};
use crate::clock::Moment;
use crate::event::Names;
use crate::latency::Latencies;
use crate::plan::{Plan, Role};
use crate::protocol::has_tls;
use crate::tally::Causes;

/// Dropping it abandons whatever is still queued.
#[derive(Default)]
pub struct Publisher {
    lanes: Vec<mpsc::Sender<Queued>>,
    tasks: JoinSet<()>,
    releasing: Option<JoinHandle<()>>,
    /// Dropping this wakes and ends that thread.
    running: Option<std_mpsc::Sender<()>>,
    account: Arc<Mutex<Account>>,
}

/// What became of the events that fell due.
#[derive(Default)]
pub struct Account {
    /// Personal events that were taken, for measured and for slow clients.
    pub personal: u64,
    pub personal_to_slow: u64,
    /// For each broadcast lane, the broadcasts that it has had taken.
    broadcasts: Vec<u64>,
    /// The deliveries to measured clients that those call for.
    pub broadcast_deliveries: u64,
    /// Events that are queued or under way, once for each lane that carries them.
    pub pending: u64,
    pub failures: Causes,
    /// Calls that were answered 429 and made again.
    pub throttled: u64,
    /// Calls that failed and were made again.
    pub repeated: u64,
    /// How many events have fallen due for each user. Empty unless clients come back after a break.
    pub due_by_user: Vec<u32>,
    /// How late each call was released.
    pub lag: Latencies,
    /// How long after it was due each personal event was sent, and how long its call then took.
    pub waits: Latencies,
    pub calls: Latencies,
    /// When the first personal event was due, and when the last was answered.
    pub first_personal: Option<Moment>,
    pub last_personal: Moment,
}

impl Account {
    /// The broadcasts that every gateway has taken.
    pub fn broadcasts(&self) -> u64 {
        self.broadcasts.iter().copied().min().unwrap_or(0)
    }

    pub fn personal_total(&self) -> u64 {
        self.personal + self.personal_to_slow
    }

    pub fn deliveries_due(&self) -> u64 {
        self.personal + self.broadcast_deliveries
    }

    fn fail(&mut self, events: usize, cause: String) {
        self.pending -= events as u64;
        self.failures.add(cause, events as u64);
    }
}

impl Publisher {
    /// Opens every lane, and proves each gateway or broker with an event for nobody.
    pub async fn connect(plan: &Plan, names: &Names, client: &reqwest::Client) -> Result<Self> {
        let mut publisher = Self::default();
        if plan.conduct.comes_back {
            publisher.account.lock().due_by_user = vec![0; plan.connections as usize];
        }
        if !plan.publishes() {
            return Ok(publisher);
        }
        let (lanes, gateways) = (Lanes::of(plan), plan.gateways.len() as u32);
        let open = async |number: u32| {
            let sink = Sink::open(plan, (number % gateways) as usize, client).await?;
            if number < gateways
                && let Answer::Unsure(error) = sink.send(vec![names.request_for_nobody()]).await?
            {
                return Err(error);
            }
            anyhow::Ok(sink)
        };
        let sinks = try_join_all((0..lanes.personal + lanes.broadcast).map(open));
        let sinks = timeout(OPEN_TIMEOUT, sinks).await;
        let sinks = sinks.context("cannot publish: no answer (check --api or --bus)")?;

        let measured = plan.users(Role::Measured).end;
        let with_tls = plan.gateways.iter().filter(|gateway| has_tls(&gateway.api));
        let gap = TLS_OPENING_GAP * with_tls.count() as u32;
        publisher.account.lock().broadcasts = vec![0; lanes.broadcast as usize];
        for (number, sink) in (0u32..).zip(sinks.context("cannot publish")?) {
            let (cargo, payload_bytes) = match number.checked_sub(lanes.personal) {
                None => (Cargo::Personal { measured }, plan.payload_bytes),
                Some(index) => {
                    let audience = measured.saturating_sub(index).div_ceil(lanes.broadcast);
                    (Cargo::Broadcast { index, audience }, plan.broadcasts.payload_bytes)
                }
            };
            let (sender, calls) =
                mpsc::channel(QUEUED_EVENTS_MAX / plan.batch.unwrap_or(1) as usize);
            let (names, account) = (names.clone(), publisher.account.clone());
            let repeats = plan.conduct.comes_back;
            let lane = Lane { sink, cargo, repeats, payload_bytes, names, account };
            publisher.tasks.spawn(lane.carry(calls, Callers::new(plan.calls_max() as usize, gap)));
            publisher.lanes.push(sender);
        }
        Ok(publisher)
    }

    pub fn start(&mut self, schedule: Schedule) {
        let (running, stopped) = std_mpsc::channel();
        self.running = Some(running);
        let (lanes, account) = (self.lanes.clone(), self.account.clone());
        self.releasing = Some(thread::spawn(move || release(schedule, &lanes, &account, &stopped)));
    }

    /// Releases no more calls. Those that are queued still go out.
    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Whether every call of the schedule has been released and answered.
    pub fn is_done(&self) -> bool {
        self.releasing.as_ref().is_none_or(JoinHandle::is_finished)
            && self.account.lock().pending == 0
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&Account) -> T) -> T {
        read(&self.account.lock())
    }

    pub async fn finish(mut self) -> Account {
        self.stop();
        self.tasks.shutdown().await;
        std::mem::take(&mut self.account.lock())
    }
}

fn release(
    schedule: Schedule,
    lanes: &[mpsc::Sender<Queued>],
    account: &Mutex<Account>,
    stopped: &std_mpsc::Receiver<()>,
) {
    for call in schedule {
        if stopped.recv_timeout(call.due - Moment::now()) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        {
            let mut account = account.lock();
            account.lag.record(call.due.elapsed());
            for user in call.stamps.iter().filter_map(|stamp| stamp.to) {
                account.first_personal.get_or_insert(call.due);
                if let Some(due) = account.due_by_user.get_mut(user as usize) {
                    *due += 1;
                }
            }
            account.pending += (call.stamps.len() * call.lanes.len()) as u64;
        }
        for lane in call.lanes {
            if let Err(mpsc::error::TrySendError::Full((_, stamps))) =
                lanes[lane as usize].try_send((call.line, call.stamps.clone()))
            {
                account.lock().fail(stamps.len(), "publishing fell too far behind".into());
            }
        }
    }
}

/// For each lane, which holds as many again. An event that finds its lane full is a failure to publish.
const QUEUED_EVENTS_MAX: usize = 1_000_000;
/// From one new connection to the next, over all gateways.
const TLS_OPENING_GAP: Duration = Duration::from_millis(4);
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
