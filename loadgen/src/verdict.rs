//! Whether a run passed, and whether its figures can be trusted.

use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::protocol::Protocol;
use crate::report::{Connections, Deliveries, Report};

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
    let broadcasts_missed = report.broadcast.as_ref().map_or(0, |it| it.deliveries.missed);
    let missed = report.events.deliveries.missed + broadcasts_missed;
    if let Some(allowed) = plan.max_missed.filter(|&allowed| missed > allowed) {
        failures.push(format!("clients missed {missed} events, and --max-missed is {allowed}"));
    }
    if ending == Ending::Complete {
        judge_receipts(report, &mut failures, &mut doubts);
        if missed > 0 && has_ended_in_silence(report) {
            failures.push("delivery had stopped, and did not resume before the end".into());
        }
        if report.server.before.is_some()
            && report.server.after.is_none()
            && report.recovery.is_none()
        {
            failures
                .push("a gateway has stopped answering; the warning about metrics names it".into());
        }
    }
    if plan.conduct.protocol == Protocol::Centrifugo && report.events.deliveries.lost + missed > 0 {
        let advice = "an SDK recovers, or is told of a gap, only in channels with history and force_recovery";
        report.warnings.push(advice.into());
    }
    if !plan.conduct.comes_back && report.events.deliveries.lost > 0 && report.events.resyncs > 0 {
        let advice = "clients were told of a gap; with --reconnect, the events in it count as missed, not lost";
        report.warnings.push(advice.into());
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
    let Connections { failures, drops, retries, .. } = connections;
    if shortfall > 0 && failures.total() == 0 {
        note(retries.total(), &format!("attempts failed: {retries}"));
    }
    note(failures.total(), &format!("clients gave up connecting: {failures}"));
    note(drops.total(), &format!("connections were dropped: {drops}"));
    note(
        publishing.failures.total(),
        &format!("events were not published: {}", publishing.failures),
    );
    note(
        publishing.unanswered,
        "events were still waiting to be published at the end: a gateway or the broker does not answer",
    );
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
    let still_away = report.recovery.as_ref().map_or(0, |it| it.still_away);
    note(if ending == Ending::Complete { still_away } else { 0 }, "clients did not come back");
    if ending == Ending::NoEvent {
        problems.push(NO_EVENT.into());
    }
    problems
}

fn judge_receipts(report: &Report, failures: &mut Vec<String>, doubts: &mut Vec<String>) {
    let (Some(receipts), events) = (&report.receipts, &report.events) else { return };
    let note = |list: &mut Vec<_>, count: u64, what: &str| {
        list.extend((count > 0).then(|| format!("{count} {what}")));
    };
    // A receipt may be lost with its gateway, and its event is then rightly called undelivered.
    let is_steady = report.recovery.as_ref().is_none_or(|it| it.breaks.total() == 0);
    if is_steady {
        let what = format!("receipts could not be sent: {}", receipts.failures);
        note(failures, receipts.failures.total(), &what);
    }
    let Some(reported) = receipts.reported else { return };
    let (silent, arrived) =
        (events.published.saturating_sub(reported.events()), events.deliveries.delivered);
    note(
        failures,
        silent,
        "events got no report (check ack_timeout, reports.endpoint and reports.kinds)",
    );
    note(
        failures,
        reported.delivered.saturating_sub(arrived),
        "events never arrived and were reported as delivered",
    );
    if is_steady {
        let list = if receipts.late > 0 { doubts } else { failures };
        note(
            list,
            arrived.saturating_sub(reported.delivered + silent),
            "events arrived and were reported as undelivered",
        );
    }
}

/// Whether nothing arrived from the last two seconds of publishing on.
fn has_ended_in_silence(Report { timeline, .. }: &Report) -> bool {
    let Some(last) = timeline.iter().rposition(|second| second.published > 0) else { return false };
    timeline[last.saturating_sub(1)..].iter().all(|second| second.latency_ms.count == 0)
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
    // A call that never ended is not among the calls' times.
    publishing.unanswered == 0
        && publishing.wait_ms.p99 > LAG_MS_MIN.max(2.0 * publishing.call_ms.max)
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
    if let Some(late) = report.receipts.as_ref().map(|it| it.late).filter(|&late| late > 0) {
        limits.push(format!("it posted {late} receipts late or never: raise --processes"));
    }
    let last_client_ms = report.broadcast.as_ref().map_or(0.0, |it| it.time_to_last_client_ms);
    if explains(read.p99, report.latency_ms.p99) || explains(read.max, last_client_ms) {
        limits.push(format!("a worker was behind with its reads for up to {} ms", read.max));
    }
    limits
}

pub const NO_EVENT: &str =
    "no event arrived (check --api, --bus, --subject, --namespace and --clustered)";
/// A process that is this busy on average is saturated at times.
const CORES_MAX: f64 = 0.9;
/// Our lag matters when it is more than the scheduler's jitter, and most of the latency seen.
const LAG_MS_MIN: f64 = 5.0;
const LAG_SHARE_MAX: f64 = 0.5;
/// Publishing may end this much late, as after one pause, and still have kept its rate.
const LATE_SHARE_MAX: f64 = 0.05;
const LATE_SECONDS_MIN: f64 = 2.0;
