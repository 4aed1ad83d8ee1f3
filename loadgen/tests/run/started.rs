//! `run` and `size` on gateways that they start themselves.

use procfs::process::Process;
use rustix::process::Signal;

use crate::harness::{Loadgen, wait_until};

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn more_connections_than_one_process_or_source_address_is_given() {
    Loadgen::run("--start 2 --connections 30000 --rate 100 --duration 1s")
        .expect(0, &[("server.after.connections", 30_000), ("events.delivered", 100)]);
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn gateways_do_not_outlive_a_run_that_is_killed() {
    let loadgen = Loadgen::start("--start 2 --connections 2 --rate 1 --duration 2m");
    let mut gateways = Vec::new();
    wait_until(|| {
        let stats = procfs::process::all_processes().unwrap().flatten().flat_map(|it| it.stat());
        let ours = stats.filter(|it| it.ppid as u32 == loadgen.id() && it.comm == "doorbell");
        gateways = ours.map(|it| it.pid).collect();
        gateways.len() == 2
    });
    loadgen.signal(Signal::KILL);
    let lives =
        |&pid: &i32| Process::new(pid).and_then(|it| it.stat()).is_ok_and(|it| it.state != 'Z');
    wait_until(|| !gateways.iter().any(lives));
    loadgen.finish();
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn a_sizing_keeps_what_it_measured_apart_from_what_it_extrapolated() {
    let sizing = Loadgen::command(
        "size --start 2 --connections 4000 --rate 200 --steps 2 --step-duration 1s \
         --target-connections 3000000 --target-gateways 1",
    );
    let sizing = sizing.finish();
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    if limit.is_some_and(|descriptors| descriptors < 3_000_000) {
        sizing.expect(1, &[]).says("This host does not fit as it is");
        assert!(sizing.text.starts_with("Failed\n  3,000,000 connections at"), "{}", sizing.text);
    }
    sizing.says("Extrapolated");
    sizing.says("not a whole number of heartbeat intervals");
    let steps = sizing.report["steps"].as_array().unwrap().iter();
    let held = steps.map(|step| step["server"]["connections"].as_u64().unwrap());
    assert_eq!(held.collect::<Vec<_>>(), [2000, 4000, 4000]);
    let limits = sizing.report["answer"]["limits"].as_array().unwrap();
    assert!(
        limits
            .iter()
            .any(|it| it["name"] == "fs.nr_open" && it["needed"].as_u64() > Some(3_000_000))
    );
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn a_step_that_cannot_connect_has_its_row_and_the_answer_does_not_hide_it() {
    let line =
        "size --start 1 --connections 3000 --rate 30 --step-duration 500ms --target-connections 10";
    let sizing =
        Loadgen::with_env(line, &[("DOORBELL_LIMITS_ADDRESS_CONNECTION_LIMIT", "2500")]).finish();
    sizing.expect(1, &[]).says("but a step did not pass");
    assert_eq!(sizing.report["unmeasured"][0]["connections"], 3000);
    assert!(!sizing.text.contains("needs raising"), "{}", sizing.text);
    assert!(sizing.text.lines().any(|it| it.starts_with("  3,000") && it.ends_with("no")));
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn stepping_stops_where_the_budget_breaks() {
    let line = "size --start 1 --connections 30 --rate 300 --step-duration 500ms --max-p99 1us";
    let sizing = Loadgen::command(line).finish();
    sizing.expect(1, &[]).says("at 10 connections and 100 events/s, p99 latency");
    assert_eq!(sizing.report["steps"].as_array().unwrap().len(), 1);
    assert!(sizing.report["answer"].is_null());
}
