//! One way to a gateway or a broker. It opens as many calls as the schedule needs.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::callers::Callers;
use super::{Account, Answer, Sink};
use crate::clock::Moment;
use crate::event::{Names, Stamp};

pub struct Lane {
    pub sink: Sink,
    pub cargo: Cargo,

    /// A call that may have failed is made again.
    pub repeats: bool,
    pub payload_bytes: usize,
    pub names: Names,
    pub account: Arc<Mutex<Account>>,
}

pub enum Cargo {
    /// Users below `measured` are measured, and the rest are slow.
    Personal { measured: u32 },
    /// The lane's place among the broadcast lanes, and the measured clients that it reaches.
    Broadcast { index: u32, audience: u32 },
}

/// A call's line, and its events.
pub type Queued = (u32, Vec<Stamp>);

impl Lane {
    /// Each line has one call under way at a time.
    pub async fn carry(self, mut queue: mpsc::Receiver<Queued>, mut callers: Callers) {
        // A line is here for as long as it is ready, or has a call under way.
        let mut lines = HashMap::<u32, VecDeque<Vec<Stamp>>>::new();
        let (mut ready, mut under_way) = (VecDeque::new(), FuturesUnordered::new());
        let mut waiting = 0;
        loop {
            while !ready.is_empty()
                && callers.admit(under_way.len(), Instant::now())
                && let Some(line) = ready.pop_front()
            {
                let calls = lines.get_mut(&line).expect("it is ready");
                let count = calls.len().min(self.sink.pipeline_depth());
                under_way.push(self.call(line, calls.drain(..count).flatten().collect()));
                waiting -= count;
            }
            let opening = callers.next_opening().filter(|_| !ready.is_empty());
            tokio::select! {
                () = sleep_until(opening.unwrap_or_else(Instant::now)), if opening.is_some() => {}
                Some((line, stamps)) = queue.recv(), if waiting < queue.max_capacity() => {
                    ready.extend((!lines.contains_key(&line)).then_some(line));
                    lines.entry(line).or_default().push_back(stamps);
                    waiting += 1;
                }
                Some(line) = under_way.next() => match lines[&line].is_empty() {
                    true => _ = lines.remove(&line),
                    false => ready.push_back(line),
                },
                else => return,
            }
        }
    }

    async fn call(&self, line: u32, stamps: Vec<Stamp>) -> u32 {
        let began = Moment::now();
        let sent = self.send(&stamps).await;
        let (mut account, count) = (self.account.lock(), stamps.len() as u64);
        if let Cargo::Personal { .. } = self.cargo {
            stamps.iter().for_each(|stamp| account.waits.record(began - stamp.due));
            account.calls.record(began.elapsed());
            account.last_personal = Moment::now();
        }
        if let Err(error) = sent {
            account.fail(stamps.len(), format!("{error:#}"));
            return line;
        }
        account.pending -= count;
        match self.cargo {
            Cargo::Personal { measured } => {
                let slow = stamps.iter().filter(|stamp| stamp.to >= Some(measured)).count() as u64;
                account.personal += count - slow;
                account.personal_to_slow += slow;
            }
            Cargo::Broadcast { index, audience } => {
                account.broadcasts[index as usize] += count;
                account.broadcast_deliveries += count * u64::from(audience);
            }
        }
        line
    }

    async fn send(&self, stamps: &[Stamp]) -> Result<()> {
        let mut failing_since = None;
        loop {
            let requests = stamps.iter().map(|it| self.names.request(it, self.payload_bytes));
            let pause = match self.sink.send(requests.collect()).await? {
                Answer::Taken => return Ok(()),
                Answer::Busy => {
                    self.account.lock().throttled += 1;
                    BUSY_PAUSE
                }
                Answer::Unsure(error) => {
                    let failing_for = failing_since.get_or_insert_with(Moment::now).elapsed();
                    if !self.repeats || failing_for > REPEAT_TIME_MAX {
                        return Err(error);
                    }
                    self.account.lock().repeated += 1;
                    failing_for.min(REPEAT_PAUSE_MAX)
                }
            };
            sleep(pause).await;
        }
    }
}

/// As long as a client tries to come back.
const REPEAT_TIME_MAX: Duration = Duration::from_secs(20);
const REPEAT_PAUSE_MAX: Duration = Duration::from_millis(250);

const BUSY_PAUSE: Duration = Duration::from_millis(20);
