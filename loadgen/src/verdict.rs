//! Whether a run passed, and whether its figures can be trusted.

use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::protocol::Protocol;
use crate::report::{Deliveries, Report};

/// Why a run stopped.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Ending {
    Complete,
    Interrupted,
    /// Only some clients connected.
    Shortfall,
    NoClient,
    /// Events were taken and none arrived.
    NoEvent,
}

/// Fills in a report's outcome, problems and warnings from its figures.
pub fn judge(report: &mut Report, plan: &Plan, ending: Ending) {
    let (mut failures, mut doubts) = (problems(report, ending), Vec::new());
    let (limits, own_delay_ms) = (generator_limits(report), own_delay_ms(report));
    let (p99, is_saturated) = (report.latency_ms.p99, is_saturated(report));
    if let Some(budget) = plan.max_p99.filter(|budget| p99 > budget.as_secs_f64() * 1000.0) {
        // Where the gateways' own part is over the budget, no better generator would pass them.
        let may_be_ours = is_saturated || p99 - own_delay_ms <= budget.as_secs_f64() * 1000.0;
        let list = if may_be_ours && !limits.is_empty() { &mut doubts } else { &mut failures };
        list.push(format!("p99 latency is {p99} ms, above --max-p99 of {budget:?}"));
    }
    if let Some(rate) = missed_rate(report, plan).filter(|_| ending == Ending::Complete) {
        let is_ours = is_saturated || is_short_of_calls(report);
        let list = if is_ours { &mut doubts } else { &mut failures };
        list.push(format!("only {rate:.0} of {} events a second were published", plan.rate));
    }
    report.outcome = match ending {
        Ending::Interrupted => Outcome::Interrupted,
        Ending::NoClient | Ending::NoEvent => Outcome::Aborted,
        _ if !failures.is_empty() => Outcome::Failed,
        _ if !doubts.is_empty() => Outcome::Inconclusive,
        _ => Outcome::Passed,
    };
    report.problems = [failures, doubts].concat();
    report.generator.was_the_limit = !limits.is_empty();
    report.warnings.extend(limits.iter().map(|it| format!("the generator was the limit: {it}")));
    if report.recovery.as_ref().is_some_and(|it| it.breaks.total() == 0) {
        report.warnings.push("no connection was ended, so no client had to come back".into());
    }
    let is_asked = report.receipts.as_ref().is_none_or(|it| it.sent > 0 || it.reported.is_some());
    if !is_asked && report.events.published > 0 && plan.conduct.protocol != Protocol::Centrifugo {
        report.warnings.push("no event asked for a receipt: set the channels' ack_timeout".into());
    }
    if let Some(churn) = &report.churn
        && ending == Ending::Complete
        && churn.reconnected < churn.requested
    {
        let missed = churn.requested - churn.reconnected;
        report.warnings.push(format!("{missed} turns to churn were missed: raise --churn-clients"));
    }
}

/// Those that are never the generator's doing.
fn problems(report: &Report, ending: Ending) -> Vec<String> {
    let Report { connections, events, publishing, .. } = report;
    let mut problems = Vec::new();
    let mut note = |count: u64, what: &str| {
        if count > 0 {
            problems.push(format!("{count} {what}"));
        }
    };
    let shortfall = connections.requested - connections.established;
    let is_silent = connections.failures.total() + connections.retries.total() == 0;
    note(
        shortfall,
        match ending {
            Ending::NoClient if is_silent => {
                "connections got no connect push (check --url and --protocol)"
            }
            _ => "connections were not established",
        },
    );
    let (failures, drops) = (&connections.failures, &connections.drops);
    note(failures.total(), &format!("clients gave up connecting: {failures}"));
    note(drops.total(), &format!("connections were dropped: {drops}"));
    note(
        publishing.failures.total(),
        &format!("events were not published: {}", publishing.failures),
    );
    note(publishing.unanswered, "events were still waiting to be published at the end");
    note(events.unexpected, "messages were unreadable or for another user");

    let broadcast = report.broadcast.as_ref().map(|it| ("broadcast deliveries", &it.deliveries));
    for (kind, deliveries) in [("events", &events.deliveries)].into_iter().chain(broadcast) {
        let Deliveries { lost, duplicated, reordered, .. } = *deliveries;
        note(lost, &format!("{kind} were lost"));
        note(duplicated, &format!("{kind} were duplicated"));
        note(reordered, &format!("{kind} were reordered"));
    }
    if let Some(storm) = report.storm.as_ref().filter(|_| ending == Ending::Complete) {
        // One that had just lost its connection was not reset, and counts among the breaks.
        let away = report.recovery.as_ref().map_or(0, |it| it.breaks.total());
        let missing = (storm.requested - storm.reconnected).saturating_sub(away);
        note(missing, "clients did not come back from the storm");
    }
    let breaks = report.recovery.as_ref().map_or(0, |it| it.breaks.total());
    if let Some(recovery) = report.recovery.as_ref().filter(|_| ending == Ending::Complete) {
        note(breaks - recovery.reconnects.reconnected, "clients did not come back");
    }
    if let Some(receipts) = report.receipts.as_ref().filter(|_| ending == Ending::Complete) {
        // A receipt may be lost with its gateway, and its event is then rightly undelivered.
        if breaks == 0 {
            let failures = &receipts.failures;
            note(failures.total(), &format!("receipts could not be sent: {failures}"));
        }
        if let Some(reported) = receipts.reported {
            let silent = events.published.saturating_sub(reported.events());
            note(
                silent,
                "events got no report (check ack_timeout, reports.endpoint and reports.kinds)",
            );
            let wrong = events.deliveries.delivered.saturating_sub(reported.delivered + silent);
            note(
                if breaks == 0 { wrong } else { 0 },
                "events arrived and were reported as undelivered",
            );
        }
    }
    if ending == Ending::NoEvent {
        problems.push("no event arrived (check --api, --bus, --subject and --namespace)".into());
    }
    problems
}

/// The rate that was reached, if publishing ended well after it should have.
fn missed_rate(report: &Report, plan: &Plan) -> Option<f64> {
    let (seconds, planned) = (report.publishing.seconds, plan.duration.as_secs_f64());
    let is_late = seconds > planned + (planned * LATE_SHARE_MAX).max(LATE_SECONDS_MIN);
    is_late.then(|| report.events.published as f64 / seconds)
}

fn is_saturated(report: &Report) -> bool {
    report.generator.busiest_process_cores > CORES_MAX
}

/// Whether events waited far longer than any call took. A gateway that stalls makes a call as long
/// as the wait behind it.
fn is_short_of_calls(Report { publishing, .. }: &Report) -> bool {
    publishing.wait_ms.p99 > LAG_MS_MIN.max(2.0 * publishing.call_ms.max)
}

/// The most that the generator may have added to the 99th percentile.
fn own_delay_ms(report: &Report) -> f64 {
    let Report { publishing, generator, .. } = report;
    let sending =
        if is_short_of_calls(report) { publishing.wait_ms } else { generator.schedule_lag_ms };
    sending.p99 + generator.read_lag_ms.p99
}

fn generator_limits(report: &Report) -> Vec<String> {
    let generator = &report.generator;
    let explains = |lag_ms: f64, latency_ms: f64| {
        latency_ms > 0.0 && lag_ms > LAG_MS_MIN && lag_ms > latency_ms * LAG_SHARE_MAX
    };
    let mut limits = Vec::new();
    if is_saturated(report) {
        limits.push(format!("a process used {:.2} cores", generator.busiest_process_cores));
    }
    let (schedule, read) = (generator.schedule_lag_ms, generator.read_lag_ms);
    if explains(schedule.p99, report.latency_ms.p99) {
        limits.push(format!("it published {} ms late at p99", schedule.p99));
    } else if is_short_of_calls(report) {
        let (wait, call) = (report.publishing.wait_ms.p99, report.publishing.call_ms.p50);
        limits.push(format!(
            "events waited {wait} ms at p99 for calls that take {call} ms: raise --publishers, --batch or --connections"
        ));
    }
    let last_client_ms = report.broadcast.as_ref().map_or(0.0, |it| it.time_to_last_client_ms);
    if explains(read.p99, report.latency_ms.p99) || explains(read.max, last_client_ms) {
        limits.push(format!("a worker was behind with its reads for up to {} ms", read.max));
    }
    limits
}

/// A process that is this busy on average is saturated at times.
const CORES_MAX: f64 = 0.9;
/// Our lag matters when it is more than the scheduler's jitter, and most of the latency seen.
const LAG_MS_MIN: f64 = 5.0;
const LAG_SHARE_MAX: f64 = 0.5;
/// Publishing may end this much late, as after one pause, and still have kept its rate.
const LATE_SHARE_MAX: f64 = 0.05;
const LATE_SECONDS_MIN: f64 = 2.0;
