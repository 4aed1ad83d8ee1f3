//! What is written down while a run goes on: totals by phase, and a row for every second.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::clock::Moment;
use crate::host::{self, Usage};
use crate::latency::{HistogramLog, Percentiles};
use crate::metrics::{Sample, Scraper};
use crate::tally::Tally;
use crate::worker::Status;

pub struct Record {
    pub connect: Tally,
    /// All that follows the connect phase.
    pub events: Tally,
    pub open: u64,
    /// Clients that lost their connection under the load, and had neither come back nor given up by the end.
    pub still_away: u64,
    /// One from before the first connection, and one from the end of each phase.
    pub marks: Vec<Mark>,
    pub timeline: Vec<Second>,
    pub log: HistogramLog,
    /// Why the gateways' metrics were missing from a mark, if they were.
    pub metrics_error: Option<String>,
    scraper: Scraper,
    start: Moment,
    phase: Phase,
    workers: Vec<Usage>,
    published: u64,
    second: OpenSecond,
}

#[derive(Clone, Copy, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Connect,
    Events,
    Drain,
    /// Only where the broadcasts come last.
    Broadcast,
}

/// The running totals of both sides at one moment.
#[derive(Clone, Default)]
pub struct Mark {
    pub at: Duration,
    pub delivered: u64,
    pub server: Option<Sample>,
    /// The workers, and last the process that publishes.
    pub generator: Vec<Usage>,
}

impl Mark {
    pub fn generator_total(&self) -> Usage {
        self.generator.iter().copied().sum()
    }

    pub fn server_cpu_seconds_since(&self, earlier: &Self) -> Option<f64> {
        // A gateway that has been restarted counts from zero.
        Some(self.server?.cpu_seconds - earlier.server?.cpu_seconds).filter(|&used| used >= 0.0)
    }

    pub fn generator_cpu_seconds_since(&self, earlier: &Self) -> f64 {
        self.generator_total().cpu_seconds - earlier.generator_total().cpu_seconds
    }
}

/// One row of the timeline. The last of a phase is shorter than a second.
#[derive(Serialize)]
pub struct Second {
    /// When the row ends, in seconds since the first connection was dialled.
    pub at: f64,
    pub phase: Phase,
    pub connections: u64,
    pub published: u64,
    pub latency_ms: Percentiles,
    pub broadcast_latency_ms: Percentiles,
    /// The memory is anonymous memory. These two are missing when a gateway did not answer in time.
    pub server_memory_bytes: Option<u64>,
    pub server_cpu_cores: Option<f64>,
    /// On the gateways' hosts. On loopback it is the highest of ten readings, and else one.
    pub tcp_memory_peak_bytes: Option<u64>,
    pub generator_memory_bytes: u64,
    pub generator_cpu_cores: f64,
}

#[derive(Default)]
struct OpenSecond {
    from: Mark,
    published_before: u64,
    tally: Tally,
    tcp_memory_peak_bytes: Option<u64>,
}

impl Record {
    pub async fn open(scraper: Scraper, statuses: Vec<Status>) -> Result<Self> {
        let sample = scraper.sample(MARK_TIMEOUT).await;
        let mut record = Self {
            connect: Tally::default(),
            events: Tally::default(),
            open: 0,
            still_away: 0,
            marks: Vec::new(),
            timeline: Vec::new(),
            log: HistogramLog::starting_now(),
            metrics_error: sample.as_ref().err().map(|error| format!("{error:#}")),
            scraper,
            start: Moment::now(),
            phase: Phase::Connect,
            workers: Vec::new(),
            published: 0,
            second: OpenSecond::default(),
        };
        record.absorb(Phase::Connect, statuses, 0);
        record.second.from = record.mark(Duration::ZERO, sample.ok())?;
        record.marks.push(record.second.from.clone());
        Ok(record)
    }

    /// Takes in the workers' news, and how many personal events have been published in all.
    pub fn absorb(&mut self, phase: Phase, statuses: Vec<Status>, published: u64) {
        let total = if phase == Phase::Connect { &mut self.connect } else { &mut self.events };
        for status in &statuses {
            *total += &status.tally;
            self.second.tally += &status.tally;
        }
        self.open = statuses.iter().map(|status| u64::from(status.open)).sum();
        self.workers = statuses.iter().map(|status| status.usage).collect();
        (self.phase, self.published) = (phase, published);
    }

    /// How many connections have broken, and how many of their clients have come back or given up.
    pub fn breaks_and_returns(&self) -> (u64, u64) {
        let sum = |count: fn(&Tally) -> u64| count(&self.connect) + count(&self.events);
        (sum(|it| it.breaks.total()), sum(|it| it.returns.count() + it.failures.total()))
    }

    /// A fan-out's peak is brief, and asking the gateways this often would add to their CPU time.
    pub fn sample_tcp_memory(&mut self) {
        if self.scraper.is_local() {
            let peak = &mut self.second.tcp_memory_peak_bytes;
            *peak = host::tcp_memory_bytes().ok().max(*peak);
        }
    }

    pub fn until_next_second(&self) -> Duration {
        self.start + self.second.from.at + Duration::from_secs(1) - Moment::now()
    }

    pub async fn end_second(&mut self) -> Result<()> {
        let at = self.start.elapsed();
        let sample = self.scraper.sample(ROW_TIMEOUT).await;
        self.add_row(self.mark(at, sample.ok())?);
        Ok(())
    }

    pub async fn end_phase(&mut self) -> Result<()> {
        let at = self.start.elapsed();
        let sample = self.scraper.sample(MARK_TIMEOUT).await;
        let sample = sample.map_err(|error| self.metrics_error = Some(format!("{error:#}")));
        let mark = self.mark(at, sample.ok())?;
        self.marks.push(mark.clone());
        // A row of a few milliseconds would show the rounding of CPU time as a spike.
        if at - self.second.from.at >= ROW_MIN || self.second.tally.delivered() > 0 {
            self.add_row(mark);
        }
        Ok(())
    }

    fn mark(&self, at: Duration, server: Option<Sample>) -> Result<Mark> {
        let generator = self.workers.iter().copied().chain([Usage::of_this_process()?]).collect();
        Ok(Mark { at, delivered: self.events.delivered(), server, generator })
    }

    fn add_row(&mut self, to: Mark) {
        let next = OpenSecond {
            from: to.clone(),
            published_before: self.published,
            ..OpenSecond::default()
        };
        let OpenSecond { from, published_before, tally, tcp_memory_peak_bytes } =
            mem::replace(&mut self.second, next);
        let seconds = (to.at - from.at).as_secs_f64();
        self.log.append(None, from.at, to.at, &tally.personal.latencies);
        self.log.append(Some("broadcast"), from.at, to.at, &tally.broadcast.latencies);
        let scraped_tcp_memory_bytes = to.server.and_then(|sample| sample.tcp_memory_bytes);
        self.timeline.push(Second {
            at: to.at.as_secs_f64(),
            phase: self.phase,
            connections: self.open,
            published: self.published - published_before,
            latency_ms: tally.personal.latencies.summary(),
            broadcast_latency_ms: tally.broadcast.latencies.summary(),
            server_memory_bytes: to.server.map(|sample| sample.anonymous_memory_bytes),
            server_cpu_cores: to.server_cpu_seconds_since(&from).map(|used| used / seconds),
            tcp_memory_peak_bytes: tcp_memory_peak_bytes.max(scraped_tcp_memory_bytes),
            generator_memory_bytes: to.generator_total().memory_bytes,
            generator_cpu_cores: to.generator_cpu_seconds_since(&from) / seconds,
        });
    }
}

/// A row can do without the gateways' figures, and must not hold up the next.
const ROW_TIMEOUT: Duration = Duration::from_millis(800);
/// A phase's costs rest on one answer from each gateway, and dozens may share a busy core.
const MARK_TIMEOUT: Duration = Duration::from_secs(15);
const ROW_MIN: Duration = Duration::from_millis(50);
