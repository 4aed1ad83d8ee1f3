//! A new process that does not make it.

use super::*;

#[test]
fn binary_that_cannot_run_or_start_changes_nothing() {
    let node = Node::with(json!({}));
    let mut ann = node.connect("ann");
    node.reconfigure(|config| config["client"]["ping_interval"] = "soon".into());
    assert_contains(&node.fail_to_replace(), "client.ping_interval");
    node.reconfigure(|config| {
        config["client"]["ping_interval"] = "25s".into();
        config["channel"]["user_boundary"] = "@".into();
    });
    assert_contains(&node.fail_to_replace(), "change only with a restart");
    node.install("exit 3");
    assert_contains(&node.fail_to_replace(), "exit status: 3");
    fs::remove_file(node.doorbell.path("doorbell")).unwrap();
    assert_contains(&node.fail_to_replace(), "cannot run");

    node.assert_reaches("#ann", &mut ann);
    node.connect("bob");
    assert_eq!(node.metric("doorbell_upgrade_failures_total"), 4.0);
}

#[test]
#[ignore = "needs Python; run scripts/test"]
fn state_of_an_unknown_version_is_refused() {
    let node = Node::with(json!({}));
    let mut ann = node.connect("ann");
    meddle(&node, "version");
    assert_contains(&node.fail_to_replace(), "the state is of version 99");
    node.assert_reaches("#ann", &mut ann);
}

#[test]
#[ignore = "needs Python; run scripts/test"]
fn killing_it_at_any_step_before_the_commit_loses_nothing() {
    let node = Node::with(json!({"channel.without_namespace": history()}));
    let mut ann = node.connect("ann");
    assert_unbroken(
        &[&|data| node.publish("#ann", data)],
        || ann.data(),
        || fail_at_each_step(&node),
    );
}

#[test]
#[ignore = "needs Python; run scripts/test"]
fn process_that_stands_still_is_given_up() {
    let node = Node::with(json!({}));
    let mut ann = node.connect("ann");
    for (how, cause) in
        [("stall", "did not load the connections"), ("hang", "did not answer the commit")]
    {
        meddle(&node, how);
        assert_contains(&node.fail_to_replace(), cause);
        node.assert_reaches("#ann", &mut ann);
    }
}

/// Ends with an upgrade that succeeds.
pub fn fail_at_each_step(node: &Node) {
    for step in ["ready", "overlap", "store", "loaded", "commit"] {
        meddle(node, step);
        assert_contains(&node.fail_to_replace(), "exit status: 9");
    }
    node.install(&format!("exec '{BINARY}' \"$@\""));
    node.replace();
}

pub fn meddle(node: &Node, how: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/meddler.py");
    node.install(&format!("exec python3 '{script}' {how} '{BINARY}' \"$@\""));
}
