//! A probe passes only if its event comes back.

use crate::harness::Loadgen;
use crate::mock::{Faults, Mock};

#[test]
fn a_round_trip_is_timed() {
    let mock = Mock::start(Faults::default());
    Loadgen::command(&format!("probe {}", mock.flags())).finish().expect(0, &[]).says("ms event=");
    assert_eq!(mock.state().events, 1);
}

#[test]
fn each_failure_is_critical_and_names_its_cause() {
    let mock = Mock::start(Faults { drop: 1, ..Faults::default() });
    for (flags, words) in [
        (mock.flags() + " --api-key wrong", "check --api-key"),
        (mock.flags() + " --secret a-secret-that-is-long-enough-but-wrong", "check --secret"),
        (format!("--url {}/wrong", mock.url), "status 404 (check --url)"),
        (mock.flags() + " --timeout 2s", "after 2s, no event arrived"),
    ] {
        let probe = Loadgen::command(&format!("probe {flags}")).finish();
        probe.expect(2, &[]).says(words);
        assert!(probe.text.starts_with("CRITICAL") && !probe.text.contains("token="));
    }
}
