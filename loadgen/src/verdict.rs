//! Whether a run passed, and whether its figures can be trusted.

use crate::outcome::Outcome;
use crate::plan::Plan;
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
    report.problems = problems(report, plan, ending);
    report.outcome = match ending {
        Ending::Interrupted => Outcome::Interrupted,
        Ending::NoClient | Ending::NoEvent => Outcome::Aborted,
        _ if report.problems.is_empty() => Outcome::Passed,
        _ => Outcome::Failed,
    };
    let limits = generator_limits(report);
    report.generator.was_the_limit = !limits.is_empty();
    report.warnings.extend(limits.iter().map(|it| format!("the generator was the limit: {it}")));
    if let Some(churn) = &report.churn
        && ending == Ending::Complete
        && churn.reconnected < churn.requested
    {
        let missed = churn.requested - churn.reconnected;
        report.warnings.push(format!("{missed} turns to churn were missed: raise --churn-clients"));
    }
}

fn problems(report: &Report, plan: &Plan, ending: Ending) -> Vec<String> {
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
            Ending::NoClient if is_silent => "connections got no connect push (check --url)",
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
        note(storm.requested - storm.reconnected, "clients did not come back from the storm");
    }
    if ending == Ending::NoEvent {
        problems.push("no event arrived (check --api, --bus, --subject and --namespace)".into());
    }
    let p99 = report.latency_ms.p99;
    if let Some(budget) = plan.max_p99.filter(|budget| p99 > budget.as_secs_f64() * 1000.0) {
        problems.push(format!("p99 latency is {p99} ms, above --max-p99 of {budget:?}"));
    }
    problems
}

fn generator_limits(report: &Report) -> Vec<String> {
    let generator = &report.generator;
    let explains = |lag_ms: f64, latency_ms: f64| {
        latency_ms > 0.0 && lag_ms > LAG_MS_MIN && lag_ms > latency_ms * LAG_SHARE_MAX
    };
    let mut limits = Vec::new();
    if generator.busiest_process_cores > CORES_MAX {
        limits.push(format!("a process used {:.2} cores", generator.busiest_process_cores));
    }
    let (schedule, read) = (generator.schedule_lag_ms, generator.read_lag_ms);
    if explains(schedule.p99, report.latency_ms.p99) {
        limits.push(format!("it published {} ms late at p99", schedule.p99));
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
