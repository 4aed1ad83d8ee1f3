//! What a run found. These structures are the JSON report, so their names are public.

use serde::Serialize;

use crate::about::About;
use crate::endpoint::{Endpoint, Reported};
use crate::latency::Percentiles;
use crate::metrics::Sample;
use crate::outcome::Outcome;
use crate::plan::{Plan, Role};
use crate::publish::Account;
use crate::record::{Mark, Record, Second};
use crate::tally::{Arrivals, Causes};

#[derive(Serialize)]
pub struct Report {
    pub outcome: Outcome,
    /// Why the run did not pass.
    pub problems: Vec<String>,
    /// Why a figure is missing, or says more of the generator than of the gateways.
    pub warnings: Vec<String>,
    pub about: About,
    pub connections: Connections,
    pub events: Events,
    /// Of personal events, from the moment each was due to its arrival.
    pub latency_ms: Percentiles,
    pub broadcast: Option<Broadcast>,
    pub storm: Option<Reconnects>,
    pub churn: Option<Reconnects>,
    /// Of clients whose connection the other side ended, where they come back.
    pub recovery: Option<Recovery>,
    pub receipts: Option<Receipts>,
    pub publishing: Publishing,
    pub phases: Phases,
    pub server: Server,
    pub generator: Generator,
    pub timeline: Vec<Second>,
    #[serde(skip)]
    pub histogram_log: Vec<u8>,
    /// Of personal events and of broadcasts.
    #[serde(skip)]
    pub latency_curves: [Vec<(f64, f64)>; 2],
}

impl Report {
    /// The figures, yet to be judged.
    pub fn new(plan: &Plan, record: Record, account: &Account) -> Self {
        let (tally, phases) = (&record.events, Phases::new(&record));
        Self {
            outcome: Outcome::Passed,
            problems: Vec::new(),
            warnings: Vec::from_iter(record.metrics_error.as_ref().map(
                |cause| {
                    match plan.outage {
                    Some(_) => {
                        "the gateway that was stopped has no metrics, so later costs are missing"
                            .into()
                    }
                    None => format!("no metrics: {cause}"),
                }
                },
            )),
            about: About::of(plan),
            connections: Connections::new(plan, &record),
            events: Events {
                published: account.personal_total(),
                to_slow_clients: account.personal_to_slow,
                deliveries: Deliveries::new(account.personal, &tally.personal),
                unexpected: record.connect.unexpected + tally.unexpected,
                resyncs: record.connect.resyncs.total() + tally.resyncs.total(),
                resync_reasons: tally.resyncs.clone(),
            },
            latency_ms: tally.personal.latencies.summary(),
            broadcast: (plan.broadcasts.count > 0).then(|| {
                let latency_ms = tally.broadcast.latencies.summary();
                Broadcast {
                    published: account.broadcasts(),
                    payload_bytes: plan.broadcasts.payload_bytes,
                    deliveries: Deliveries::new(account.broadcast_deliveries, &tally.broadcast),
                    latency_ms,
                    time_to_last_client_ms: latency_ms.max,
                }
            }),
            storm: (plan.storm.clients > 0).then(|| {
                Reconnects::new(plan.storm.clients.into(), tally.storm_reconnects.summary())
            }),
            churn: (plan.churn.rate > 0).then(|| {
                Reconnects::new(plan.turns_at(plan.churn.rate), tally.churn_reconnects.summary())
            }),
            recovery: plan.conduct.comes_back.then(|| {
                let (mut breaks, mut returns) = (tally.breaks.clone(), tally.returns.clone());
                breaks += &record.connect.breaks;
                returns += &record.connect.returns;
                Recovery {
                    reconnects: Reconnects::new(breaks.total(), returns.summary()),
                    breaks,
                    still_away: record.still_away,
                }
            }),
            receipts: plan.conduct.sends_receipts.then(|| Receipts {
                sent: tally.receipts,
                failures: tally.receipt_failures.clone(),
                late: tally.receipts_late,
                reported: plan.endpoint.as_ref().map(Endpoint::counts),
            }),
            publishing: Publishing {
                failures: account.failures.clone(),
                unanswered: account.pending,
                throttled: account.throttled,
                repeated: account.repeated,
                seconds: account
                    .first_personal
                    .map_or(0.0, |first| (account.last_personal - first).as_secs_f64()),
                wait_ms: account.waits.summary(),
                call_ms: account.calls.summary(),
            },
            server: Server::new(plan, &record, &phases),
            generator: Generator::new(&record, account),
            phases,
            latency_curves: [&tally.personal, &tally.broadcast].map(|it| it.latencies.curve()),
            timeline: record.timeline,
            histogram_log: record.log.into_bytes(),
        }
    }
}

#[derive(Serialize)]
pub struct Connections {
    pub requested: u64,
    pub established: u64,
    /// At the end. Slow clients count as open, since they cannot know otherwise.
    pub open: u64,
    /// Those whose events are accounted for: all but the slow, storming and churning ones.
    pub measured: u64,
    pub slow: u64,
    pub connect_ms: Percentiles,
    pub retries: Causes,
    pub failures: Causes,
    pub drops: Causes,
}

impl Connections {
    fn new(plan: &Plan, record: &Record) -> Self {
        let both = |connect: &Causes, events: &Causes| {
            let mut causes = connect.clone();
            causes += events;
            causes
        };
        let Record { connect, events, .. } = record;
        Self {
            requested: plan.connections.into(),
            established: connect.connects.count(),
            open: record.open,
            measured: plan.users(Role::Measured).len() as u64,
            slow: plan.slow_clients.into(),
            connect_ms: connect.connects.summary(),
            retries: both(&connect.retries, &events.retries),
            failures: both(&connect.failures, &events.failures),
            drops: both(&connect.drops, &events.drops),
        }
    }
}

/// Personal events. `published` is `delivered + missed + lost + to_slow_clients`.
#[derive(Serialize)]
pub struct Events {
    pub published: u64,
    pub to_slow_clients: u64,
    #[serde(flatten)]
    pub deliveries: Deliveries,
    /// Events that reached the wrong user, and messages that could not be read.
    pub unexpected: u64,
    pub resyncs: u64,
    /// Of those that came once all clients were connected.
    pub resync_reasons: Causes,
}

/// At measured clients. A reordered event is also delivered; a duplicate is not delivered twice.
#[derive(Serialize)]
pub struct Deliveries {
    pub delivered: u64,
    /// Never delivered, to a client that comes back and was told to read its state again.
    pub missed: u64,
    /// Never delivered otherwise.
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
}

impl Deliveries {
    fn new(due: u64, arrivals: &Arrivals) -> Self {
        let (delivered, Arrivals { duplicated, reordered, .. }) =
            (arrivals.latencies.count(), arrivals);
        let missing = due.saturating_sub(delivered);
        let missed = arrivals.missed.min(missing);
        Self {
            delivered,
            missed,
            lost: missing - missed,
            duplicated: *duplicated,
            reordered: *reordered,
        }
    }
}

#[derive(Serialize)]
pub struct Broadcast {
    pub published: u64,
    pub payload_bytes: usize,
    #[serde(flatten)]
    pub deliveries: Deliveries,
    pub latency_ms: Percentiles,
    /// From the moment a broadcast was due to its last arrival, for the slowest of them.
    pub time_to_last_client_ms: f64,
}

#[derive(Serialize)]
pub struct Reconnects {
    pub requested: u64,
    pub reconnected: u64,
    /// From the moment a client was due to be reset, or lost its connection. In a storm, `max` is the time to recover.
    pub reconnect_ms: Percentiles,
}

impl Reconnects {
    fn new(requested: u64, reconnect_ms: Percentiles) -> Self {
        Self { requested, reconnected: reconnect_ms.count, reconnect_ms }
    }
}

#[derive(Serialize)]
pub struct Recovery {
    pub breaks: Causes,
    /// Those that were still trying when the run gave up on them.
    pub still_away: u64,
    #[serde(flatten)]
    pub reconnects: Reconnects,
}

#[derive(Serialize)]
pub struct Receipts {
    /// An SDK sends none of its own, since its answer to a ping is its receipt.
    pub sent: u64,
    pub failures: Causes,
    /// Those that the generator itself could not send in time.
    pub late: u64,
    /// Present if the gateways' reports came to the generator.
    pub reported: Option<Reported>,
}

#[derive(Serialize)]
pub struct Publishing {
    /// Events whose call failed. They count as neither published nor lost.
    pub failures: Causes,
    /// Events that were still queued or under way at the end.
    pub unanswered: u64,
    /// Calls that were answered 429 and made again.
    pub throttled: u64,
    /// Calls that failed and were made again.
    pub repeated: u64,
    /// From when the first personal event was due until the last was answered.
    pub seconds: f64,
    /// How long after it was due each personal event was sent, and how long its call then took.
    pub wait_ms: Percentiles,
    pub call_ms: Percentiles,
}

#[derive(Serialize)]
pub struct Phases {
    pub connect: Cost,
    /// With the drain. Missing if the run ended while connecting.
    pub events: Option<Cost>,
    /// Only where the broadcasts came last.
    pub broadcast: Option<Cost>,
}

impl Phases {
    fn new(record: &Record) -> Self {
        let mut costs = record.marks.array_windows().map(|[from, to]| Cost {
            seconds: (to.at - from.at).as_secs_f64(),
            server_cpu_seconds: to.server_cpu_seconds_since(from),
            generator_cpu_seconds: to.generator_cpu_seconds_since(from),
        });
        Self {
            connect: costs.next().expect("every run has a connect phase"),
            events: costs.next(),
            broadcast: costs.next(),
        }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    pub seconds: f64,
    pub server_cpu_seconds: Option<f64>,
    pub generator_cpu_seconds: f64,
}

/// From the gateways' `/metrics`. A figure is missing if one of them did not give it.
#[derive(Serialize)]
pub struct Server {
    pub gateways: usize,
    pub before: Option<Sample>,
    pub connected: Option<Sample>,
    pub after: Option<Sample>,
    /// Growth over the connect phase. It includes what the gateways set up on first use.
    pub bytes_per_connection: Option<f64>,
    /// The same for the kernel, and for the gateways' end of a connection alone.
    pub kernel_bytes_per_connection: Option<f64>,
    pub cpu_us_per_connect: Option<f64>,
    /// All CPU time of the event phase, over the deliveries to measured clients.
    pub cpu_us_per_delivery: Option<f64>,
    pub tcp_memory_peak_bytes: Option<u64>,
}

impl Server {
    fn new(plan: &Plan, record: &Record, phases: &Phases) -> Self {
        let [before, connected] = [0, 1].map(|index| record.marks[index].server);
        let after = record.marks[2..].last().and_then(|mark| mark.server);
        let established = record.connect.connects.count();
        let micros_each = |cost: Cost, count| each(cost.server_cpu_seconds? * 1e6, count);
        Self {
            gateways: plan.gateways.len(),
            before,
            connected,
            after,
            bytes_per_connection: before.zip(connected).and_then(|(before, connected)| {
                each(
                    connected.anonymous_memory_bytes as f64 - before.anonymous_memory_bytes as f64,
                    established,
                )
            }),
            kernel_bytes_per_connection: before.zip(connected).and_then(|(before, connected)| {
                connected.kernel_bytes_per_connection(&before, established)
            }),
            cpu_us_per_connect: micros_each(phases.connect, established),
            cpu_us_per_delivery: phases
                .events
                .and_then(|it| micros_each(it, record.marks[2].delivered)),
            tcp_memory_peak_bytes: record
                .timeline
                .iter()
                .flat_map(|it| it.tcp_memory_peak_bytes)
                .max(),
        }
    }
}

#[derive(Serialize)]
pub struct Generator {
    pub workers: usize,
    pub cpu_seconds: f64,
    /// The CPU that the busiest process used in the last phase. Each has one thread's worth.
    pub busiest_process_cores: f64,
    /// The workers' growth over the connect phase.
    pub bytes_per_connection: Option<f64>,
    /// How late calls were released.
    pub schedule_lag_ms: Percentiles,
    /// For how long at a stretch a worker had input waiting, in the event phase.
    pub read_lag_ms: Percentiles,
    /// Whether the generator, and not the gateways, may have set the figures. A warning says how.
    pub was_the_limit: bool,
}

impl Generator {
    fn new(record: &Record, account: &Account) -> Self {
        let (first, connected) = (&record.marks[0], &record.marks[1]);
        let [from, to] = record.marks.last_chunk().expect("every run has a connect phase");
        let used =
            from.generator.iter().zip(&to.generator).map(|(a, b)| b.cpu_seconds - a.cpu_seconds);
        let workers = first.generator.len() - 1;
        let held = |mark: &Mark| {
            mark.generator[..workers].iter().map(|it| it.memory_bytes as f64).sum::<f64>()
        };
        Self {
            workers,
            cpu_seconds: to.generator_cpu_seconds_since(first),
            busiest_process_cores: used.fold(0.0, f64::max) / (to.at - from.at).as_secs_f64(),
            bytes_per_connection: each(
                held(connected) - held(first),
                record.connect.connects.count(),
            ),
            schedule_lag_ms: account.lag.summary(),
            read_lag_ms: record.events.read_lag.summary(),
            was_the_limit: false,
        }
    }
}

fn each(total: f64, count: u64) -> Option<f64> {
    (count > 0).then(|| total / count as f64)
}
