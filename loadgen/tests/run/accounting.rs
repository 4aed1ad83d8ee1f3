//! The report says exactly what the server did.

use std::collections::BTreeSet;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use rustix::process::Signal;

use crate::harness::{Loadgen, wait_until};
use crate::mock::{Faults, Mock};

#[test]
fn one_drop_one_repeat_and_one_swap_are_reported_exactly() {
    let mock = Mock::start(Faults { drop: 5, repeat: 10, delay: 15, ..Faults::default() });
    let flags = mock.flags() + " --connections 1 --rate 50 --duration 1s --drain 2s";
    let counts = [
        ("events.published", 50),
        ("events.delivered", 49),
        ("events.lost", 1),
        ("events.duplicated", 1),
        ("events.reordered", 1),
    ];
    Loadgen::run(&flags).expect(1, &counts);
}

#[test]
fn the_last_event_can_be_lost_or_repeated_too() {
    for (faults, count) in [
        (Faults { drop: 20, ..Faults::default() }, "events.lost"),
        (Faults { repeat: 20, ..Faults::default() }, "events.duplicated"),
    ] {
        let flags = Mock::start(faults).flags() + " --connections 3 --rate 40 --duration 500ms";
        Loadgen::run(&(flags + " --drain 2s")).expect(1, &[(count, 1)]);
    }
}

#[test]
fn an_event_for_another_user_fails_the_run() {
    let mock = Mock::start(Faults { leak: 3, ..Faults::default() });
    Loadgen::run(&(mock.flags() + " --connections 4 --rate 20 --duration 500ms"))
        .expect(1, &[("events.unexpected", 3), ("events.delivered", 10)]);
}

#[test]
fn a_stall_shows_in_every_event_that_was_due_during_it() {
    let mock = Mock::start(Faults { stall: 20, ..Faults::default() });
    let flags = mock.flags() + " --connections 5 --rate 100 --duration 2s --max-p99 500ms";
    let run = Loadgen::run(&flags);
    run.expect(1, &[("events.delivered", 200)]).says("above --max-p99");
    // Timed from the actual send, only the five calls under way would have been slow.
    assert!(run.number("latency_ms.p90") > 700.0, "{}", run.text);
}

#[test]
fn a_busy_gateway_is_tried_again() {
    let mock = Mock::start(Faults { throttle: 3, refuse: (2, 503), ..Faults::default() });
    Loadgen::run(&(mock.flags() + " --connections 4 --rate 20 --duration 500ms"))
        .expect(0, &[("events.delivered", 10), ("publishing.throttled", 1)])
        .says("status 503");
}

#[test]
fn load_is_spread_over_gateways_sources_and_processes() {
    let mocks = [(); 2].map(|()| Mock::start(Faults::default()));
    let log = tempfile::NamedTempFile::new().unwrap();
    let flags = format!(
        "{} {} --connections 21 --processes 3 --source 127.0.0.2,127.0.0.3 --rate 205 --batch 10 \
         --duration 1s --broadcasts 3 --hdr-log {}",
        mocks[0].flags(),
        mocks[1].flags(),
        log.path().display(),
    );
    let counts = [("latency_ms.count", 205), ("broadcast.delivered", 63), ("generator.workers", 3)];
    Loadgen::run(&flags).expect(0, &counts).says("no metrics");
    for (mock, clients) in mocks.iter().zip([11, 10]) {
        wait_until(|| mock.state().pongs == clients);
        let sources: BTreeSet<_> = mock.state().sources.iter().map(ToString::to_string).collect();
        assert_eq!(Vec::from_iter(sources), ["127.0.0.2", "127.0.0.3"]);
    }

    let log = std::fs::read(log.path()).unwrap();
    let tags = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => Some(interval.tag().map(|tag| tag.to_string())),
        _ => None,
    });
    assert_eq!(tags.collect::<BTreeSet<_>>(), [None, Some("broadcast".into())].into());
}

#[test]
fn slow_storming_and_churning_clients_cause_no_false_loss() {
    let mock = Mock::start(Faults::default());
    let flags = mock.flags()
        + " --connections 40 --rate 200 --duration 1s --broadcasts 2 --slow-share 0.25 --storm 8 \
           --churn 5 --churn-clients 6";
    let run = Loadgen::run(&flags);
    let counts = [("broadcast.delivered", 32), ("storm.reconnected", 8), ("churn.reconnected", 5)];
    run.expect(0, &counts);
    assert!(run.number("events.to_slow_clients") > 0.0);
    assert_eq!(run.number("events.delivered") + run.number("events.to_slow_clients"), 200.0);
    assert_eq!(mock.state().upgrades, 40 + 8 + 5);
}

#[test]
fn a_last_broadcast_has_a_phase_of_its_own() {
    let mock = Mock::start(Faults::default());
    let run = Loadgen::run(
        &(mock.flags() + " --connections 7 --rate 40 --duration 500ms --broadcast-last"),
    );
    run.expect(0, &[("events.delivered", 20), ("broadcast.delivered", 7)]);
    assert!(run.number("phases.broadcast.seconds") > 0.0);
    for row in run.report["timeline"].as_array().unwrap() {
        let other = if row["phase"] == "broadcast" { "latency_ms" } else { "broadcast_latency_ms" };
        assert_eq!(row[other]["count"], 0, "{row}");
    }
}

#[test]
fn an_interrupted_run_still_reports() {
    let mock = Mock::start(Faults::default());
    let loadgen = Loadgen::start(&(mock.flags() + " --connections 5 --rate 100 --duration 2m"));
    wait_until(|| mock.state().events >= 10);
    loadgen.signal(Signal::INT);
    let run = loadgen.finish();
    run.expect(130, &[("connections.open", 5), ("events.delivered", mock.state().events)]);
}
