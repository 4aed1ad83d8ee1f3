//! The limit that will bind is named beforehand.

use crate::harness::Loadgen;
use crate::mock::{Faults, Mock};

#[test]
fn a_small_load_meets_no_limit() {
    let doctor = Loadgen::command("doctor --connections 100 --side both").finish();
    doctor.expect(0, &[]).says("None of these needs raising");
}

#[test]
fn one_address_has_too_few_ports_for_a_large_load() {
    let doctor = Loadgen::command("doctor --connections 200000 --side generator").finish();
    doctor.expect(1, &[]).says("--source addresses");
}

#[test]
fn a_run_warns_before_it_connects() {
    let mock = Mock::start(Faults::default());
    // The wrong key ends the run before its first client.
    Loadgen::run(&(mock.flags() + " --connections 200000 --source 127.0.0.2 --api-key wrong"))
        .says("warning: net.ipv4.ip_local_port_range");
    assert_eq!(mock.state().upgrades, 0);
}
