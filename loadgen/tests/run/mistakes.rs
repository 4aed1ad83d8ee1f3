//! A wrong set-up ends the run at once, and the cause is named.

use crate::harness::Loadgen;
use crate::mock::{Faults, Mock};

#[test]
fn a_wrong_url_key_or_secret_is_named() {
    let (mock, other) = (Mock::start(Faults::default()), Mock::start(Faults::default()));
    for (flags, words) in [
        (mock.flags() + " --api-key wrong", "check --api-key"),
        (mock.flags() + " --secret a-secret-that-is-long-enough-but-wrong", "check --secret"),
        (mock.flags() + "/wrong", "(check --api)"),
        (format!("--url {}/wrong --api {}", mock.url, mock.api), "404 (check --url)"),
        (format!("--url {} --api {}", mock.url, other.api), "no event arrived"),
    ] {
        Loadgen::run(&(flags + " --connections 3 --rate 50 --duration 2m"))
            .expect(2, &[])
            .says(words);
    }
}

#[test]
fn a_plan_that_cannot_work_is_refused_before_any_connection() {
    let mock = Mock::start(Faults::default());
    for (flags, words) in [
        ("--connections 0", "--connections must be from 1"),
        ("--connections 10 --storm 10", "none to measure"),
        ("--slow-share 2", "--slow-share must be"),
        ("--broadcasts 3 --broadcast-interval 4s", "after --duration"),
        ("--scenario idle --max-p99 1s", "--max-p99 is for personal events"),
        ("--batch 0", "--batch must be"),
        ("--bus amqp://127.0.0.1", "nats:// or redis://"),
    ] {
        Loadgen::run(&format!("{} {flags}", mock.flags())).expect(2, &[]).says(words);
    }
    assert_eq!(mock.state().upgrades, 0);
}

#[test]
fn a_shortfall_fails_the_run_with_its_cause() {
    let mock = Mock::start(Faults { refuse: (5, 403), ..Faults::default() });
    let run = Loadgen::run(&(mock.flags() + " --connections 5 --connect-rate 4"));
    let counts =
        [("connections.requested", 5), ("connections.established", 4), ("connections.open", 4)];
    run.expect(1, &counts).says("status 403");
    assert!(run.number("generator.cpu_seconds") > 0.0);
}

#[test]
fn a_gateway_that_cannot_be_started_is_named() {
    Loadgen::run("--start 1 --gateway-binary /no/such/doorbell")
        .expect(2, &[])
        .says("cannot run /no/such/doorbell (check --gateway-binary)");
}

#[test]
fn sizing_without_metrics_is_refused() {
    let flags = Mock::start(Faults::default()).flags();
    Loadgen::command(&format!("size {flags} --connections 6 --rate 30 --step-duration 200ms"))
        .finish()
        .expect(2, &[])
        .says("needs the gateways' /metrics");
}
