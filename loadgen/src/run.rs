//! One run, phase by phase: connect, publish, wait for stragglers, broadcast, report.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::kill_process;
use tokio::time::sleep;

use crate::clock::Moment;
use crate::endpoint::Endpoint;
use crate::event::Names;
use crate::fleet::Fleet;
use crate::metrics::Scraper;
use crate::plan::Plan;
use crate::publish::{Account, Publisher, Schedule};
use crate::record::{Phase, Record};
use crate::report::Report;
use crate::verdict::{self, Ending};

/// Carries out `plan`, or as much of it as comes before `interrupted` is raised.
///
/// An error means that there is nothing to report: the plan is unsound, events cannot be
/// published, or a worker died. What goes wrong with clients and events is in the report.
pub async fn run(
    plan: &Plan,
    interrupted: &AtomicBool,
    observe: impl Fn(&Progress<'_>),
) -> Result<Report> {
    plan.check()?;
    let (names, client) = (Names::new(plan), plan.http_client()?);
    plan.endpoint.iter().for_each(Endpoint::reset);
    let scraper = Scraper::new(plan, client.clone())?;
    let publisher = Publisher::connect(plan, &names, &client).await?;
    let mut fleet = Fleet::start(plan, &names).await?;
    let record = Record::open(scraper, fleet.collect().await?).await?;
    let mut run = Run { plan, interrupted, observe, fleet, publisher, record };

    let mut ending = run.connect().await?;
    run.record.end_phase().await?;
    if ending == Ending::Complete {
        ending = run.publish().await?;
        ending = run.drain(Phase::Drain, ending).await?;
        run.record.end_phase().await?;
    }
    if ending == Ending::Complete && plan.broadcasts.are_last {
        run.publisher.start(Schedule::broadcasts(plan, Moment::now() + START_DELAY));
        ending = run.drain(Phase::Broadcast, ending).await?;
        run.record.end_phase().await?;
    }
    let account = run.publisher.finish().await;
    if plan.conduct.comes_back {
        run.fleet.settle(&account.due_by_user, account.broadcasts() as u32).await?;
        run.record.absorb(Phase::Drain, run.fleet.collect().await?, account.personal_total());
    }
    run.fleet.dismiss().await?;
    let mut report = Report::new(plan, run.record, &account);
    verdict::judge(&mut report, plan, ending);
    Ok(report)
}

/// How far a run has come.
pub struct Progress<'a> {
    pub phase: Phase,
    /// From 0 to 1, within the phase.
    pub done: f64,
    pub record: &'a Record,
}

struct Run<'a, F> {
    plan: &'a Plan,
    interrupted: &'a AtomicBool,
    observe: F,
    fleet: Fleet,
    publisher: Publisher,
    record: Record,
}

impl<F: Fn(&Progress<'_>)> Run<'_, F> {
    async fn connect(&mut self) -> Result<Ending> {
        self.fleet.connect(self.plan.connect_rate).await?;
        let requested = u64::from(self.plan.connections);
        let mut watch = Watch::new();
        loop {
            let done = self.record.connect.connects.count() as f64 / requested as f64;
            self.step(Phase::Connect, done).await?;
            let tally = &self.record.connect;
            let (established, failed) = (tally.connects.count(), tally.failures.total());
            let quiet = watch.unchanged_for(established + failed);
            if established == requested {
                return Ok(Ending::Complete);
            } else if self.interrupted.load(Relaxed) {
                return Ok(Ending::Interrupted);
            } else if established == 0 && (failed > 0 || quiet > FIRST_SIGN_TIMEOUT) {
                return Ok(Ending::NoClient);
            } else if established + failed == requested || quiet > CONNECT_PATIENCE {
                // Events for the missing clients would pass for losses, so none is published.
                return Ok(Ending::Shortfall);
            }
        }
    }

    async fn publish(&mut self) -> Result<Ending> {
        let start = Moment::now() + START_DELAY;
        self.fleet.disturb(self.plan, start).await?;
        self.publisher.start(Schedule::events(self.plan, start));
        let (mut watch, mut outage) = (Watch::new(), self.plan.outage);
        while start.elapsed() < self.plan.duration {
            self.step(Phase::Events, start.elapsed().div_duration_f64(self.plan.duration)).await?;
            if let Some(outage) = outage.take_if(|outage| outage.at <= start.elapsed()) {
                kill_process(outage.process, outage.signal).context("cannot stop a gateway")?;
                // If the load is just ending, its clients must still be seen to leave.
                sleep(STEP).await;
            }
            let any_due = self.publisher.inspect(|account| account.personal > 0);
            let silent =
                watch.unchanged_for(any_due.into()) > FIRST_SIGN_TIMEOUT.max(self.plan.drain);
            if self.interrupted.load(Relaxed) {
                return Ok(Ending::Interrupted);
            } else if any_due && silent && self.record.events.delivered() == 0 {
                return Ok(Ending::NoEvent);
            }
        }
        Ok(Ending::Complete)
    }

    /// Waits for what is still on its way, for as long as any of it keeps coming.
    async fn drain(&mut self, phase: Phase, mut ending: Ending) -> Result<Ending> {
        let (mut watch, mut deadline, mut breaks_due) = (Watch::new(), None, None);
        let published = self.publisher.inspect(Account::personal_total);
        self.record.absorb(phase, self.fleet.collect().await?, published);
        loop {
            if self.interrupted.load(Relaxed) {
                ending = Ending::Interrupted;
            }
            if ending != Ending::Complete {
                self.publisher.stop();
                deadline.get_or_insert(Moment::now() + LAST_CALL);
            }
            // Read before the step, so that a repeat of the very last event has time to show.
            let is_published = self.publisher.is_done();
            let due = self.publisher.inspect(Account::deliveries_due);
            let delivered = self.record.events.delivered();
            let tally = &self.record.events;
            let reconnected = tally.storm_reconnects.count()
                + tally.churn_reconnects.count()
                + tally.resets_skipped
                + tally.failures.total();
            let published = self.publisher.inspect(Account::personal_total);
            let reported = self.plan.endpoint.as_ref().map_or(published, |it| it.counts().events());
            // Connections may go on breaking for ever, so only those that did under the load count.
            let (breaks, back) = self.record.breaks_and_returns();
            let breaks = if is_published { *breaks_due.get_or_insert(breaks) } else { breaks };
            self.record.still_away = breaks.saturating_sub(back);
            // Each of these takes its time even where nothing is wrong.
            let is_recovering = reconnected < self.plan.reconnects()
                || back < breaks
                || reported < published
                || (self.plan.conduct.comes_back && !is_published);
            let is_settled =
                is_published && delivered >= due && (!is_recovering || ending != Ending::Complete);

            let progress = due + delivered + reconnected + reported + back.min(breaks);
            let quiet = watch.unchanged_for(progress);
            let patience = match is_recovering {
                true => self.plan.drain.max(CONNECT_PATIENCE),
                false => self.plan.drain,
            };
            self.step(phase, delivered as f64 / due.max(1) as f64).await?;
            if is_settled || quiet > patience || deadline.is_some_and(|at| at < Moment::now()) {
                return Ok(ending);
            }
        }
    }

    /// Lets a little time pass. Workers are left asleep unless their news is awaited or recorded.
    async fn step(&mut self, phase: Phase, done: f64) -> Result<()> {
        sleep(STEP.min(self.record.until_next_second())).await;
        self.record.sample_tcp_memory();
        let ends_second = self.record.until_next_second().is_zero();
        if ends_second || phase != Phase::Events {
            let published = self.publisher.inspect(Account::personal_total);
            self.record.absorb(phase, self.fleet.collect().await?, published);
        }
        if ends_second {
            self.record.end_second().await?;
        }
        (self.observe)(&Progress { phase, done, record: &self.record });
        Ok(())
    }
}

/// Tells for how long a count has stood still.
struct Watch {
    count: u64,
    since: Moment,
}

impl Watch {
    fn new() -> Self {
        Self { count: 0, since: Moment::now() }
    }

    fn unchanged_for(&mut self, count: u64) -> Duration {
        if count != self.count {
            *self = Self { count, since: Moment::now() };
        }
        self.since.elapsed()
    }
}

const STEP: Duration = Duration::from_millis(100);
/// Time for the workers and the schedule to get ready, so that the first event is not born late.
const START_DELAY: Duration = Duration::from_millis(50);
/// With no client in, or no event through, after this long, the set-up is wrong.
const FIRST_SIGN_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a client keeps trying when it is refused, and than the usual `ack_timeout`.
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
/// What events under way are given when a run is cut short.
const LAST_CALL: Duration = Duration::from_secs(1);
