//! The verdict comes first, and blames the right side.

use std::time::Duration;

use crate::harness::Loadgen;
use crate::mock::{Faults, Mock};

#[test]
fn a_distant_api_gets_as_many_calls_as_the_rate_takes() {
    let run = Loadgen::run(&(distant().flags() + LOAD));
    run.expect(0, &[("events.delivered", 100), ("events.reordered", 0)]);
    assert!(run.text.starts_with("Passed\n"), "{}", run.text);
}

#[test]
fn too_few_calls_make_a_run_inconclusive_and_a_loss_still_fails_it() {
    let run = Loadgen::run(&(distant().flags() + LOAD + " --publishers 8"));
    run.expect(3, &[("events.delivered", 100)]).says("raise --publishers");
    run.says("of 100 events a second were published");
    assert!(run.text.starts_with("Inconclusive\n"), "{}", run.text);

    let lossy = Mock::start(Faults { distance: DISTANCE, drop: 1, ..Faults::default() });
    Loadgen::run(&(lossy.flags() + LOAD + " --publishers 8 --drain 2s"))
        .expect(1, &[("events.lost", 1)]);
}

#[test]
fn calls_that_break_the_budget_by_themselves_fail_a_run_however_few_they_are() {
    let flags = " --connections 200 --rate 40 --duration 500ms --publishers 2 --max-p99 50ms";
    Loadgen::run(&(distant().flags() + flags)).expect(1, &[]).says("above --max-p99");
}

#[test]
fn a_run_that_cannot_start_leaves_the_last_report() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "the last report").unwrap();
    let flags = format!("{} --api-key wrong --html {}", distant().flags(), file.path().display());
    Loadgen::run(&flags).expect(2, &[]);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "the last report");
}

fn distant() -> Mock {
    Mock::start(Faults { distance: DISTANCE, ..Faults::default() })
}

/// Eight calls at a time then publish 16 events a second, so [`LOAD`] takes over six seconds.
const DISTANCE: Duration = Duration::from_millis(500);
const LOAD: &str = " --connections 400 --rate 100 --duration 1s --max-p99 4s";
