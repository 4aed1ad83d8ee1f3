//! Reports through a restart and an upgrade, on one node.

use std::fs;

use rustix::process::Signal;

use super::*;
use crate::upgrade::Node;

#[test]
fn what_waits_for_a_receipt_or_for_the_backend_outlives_a_stop_and_a_kill() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (endpoint, folder) = (Endpoint::start(), tempfile::tempdir().unwrap());
        let settings = endpoint.settings(json!({"state_dir": folder.path()}));
        endpoint.set_down(true);
        let mut gateway = Gateway::with(settings.clone());
        let unsent = publish(&gateway, "quick:unsent");
        let refused = endpoint.wait_for_refusal();
        let (waiting, last) = (publish(&gateway, "#ann"), publish(&gateway, "quick:just-before"));
        gateway.process.signal(signal);
        gateway.process.wait();

        endpoint.set_down(false);
        let gateway = Gateway::with(settings);
        assert_eq!(post_receipts(&gateway, &token::of("ann"), json!([waiting])), 204);
        endpoint.assert_reports(
            &gateway,
            &[(&unsent, "undelivered"), (&waiting, "delivered"), (&last, "undelivered")],
        );
        assert_eq!(endpoint.report_of(&unsent), refused);
    }
}

#[test]
fn upgrade_loses_and_repeats_no_report_and_keeps_the_ping_that_is_under_way() {
    let endpoint = Endpoint::start();
    let node = Node::with(
        endpoint.settings(json!({"client.ping_interval": "2h", "client.pong_timeout": "1h"})),
    );
    let sent = publish(&node, "quick:sent");
    node.wait_for_metric("doorbell_reports_sent_total", 1);
    endpoint.set_down(true);
    let unsent = publish(&node, "quick:unsent");
    endpoint.wait_for_refusal();
    let (mut ann, mut sdk) =
        (node.connect("ann"), Sdk::with_claims(&node, json!({"sub": "bob", "channels": ["news"]})));
    let (by_name, by_pong) = (publish(&node, "#ann"), publish(&node, "news"));
    assert_eq!((sdk.push()["pub"]["id"].take(), sdk.message()), (by_pong.clone(), json!({})));

    node.replace();
    endpoint.set_down(false);
    acknowledge(&mut ann);
    sdk.client.send("{}");
    let expected = [
        (&sent, "undelivered"),
        (&unsent, "undelivered"),
        (&by_name, "delivered"),
        (&by_pong, "delivered"),
    ];
    endpoint.assert_reports(&node, &expected);
}

#[test]
fn file_of_version_1_opens_though_a_crash_cut_it_short() {
    let (endpoint, folder) = (Endpoint::start(), tempfile::tempdir().unwrap());
    let id = b"\x0a\x12\x09\x01\0\0\0\0\0\0\0\x11\x02\0\0\0\0\0\0\0";
    let event = [b"\x23\x2a\x21", &id[..], b"\x22\x04#ann\x2a\x02{}\x30\xe8\x07"].concat();
    let had_member = [b"\x18\x0a\x16", &id[..], b"\x10\x01"].concat();
    let parts = [
        b"doorbell reports 1\n",
        &event[..],
        &had_member,
        b"\x08\x52\x06\x0a\x04+bob",
        b"\x23\x2a",
    ];
    fs::write(folder.path().join("reports"), parts.concat()).unwrap();
    let more = json!({"state_dir": folder.path(), "reports.kinds": ["undelivered", "offline"], "reports.offline_after": "1ms"});
    let _gateway = Gateway::with(endpoint.settings(more));
    let report = endpoint.report_of(&json!("00000000000000010000000000000002"));
    assert_eq!(
        [&report["user"], &report["data"], &report["reason"]],
        [&json!("ann"), &json!({}), &json!("unacknowledged")]
    );
    eventually("Bob is offline", || {
        endpoint.taken().iter().any(|it| it["kind"] == "offline" && it["user"] == "bob")
    });
}

#[test]
fn event_whose_report_can_be_kept_nowhere_is_refused() {
    let (endpoint, home) = (Endpoint::start(), tempfile::tempdir().unwrap());
    let folder = home.path().join("state");
    fs::write(&folder, "a file is in the way").unwrap();
    let gateway = Gateway::with(endpoint.settings(json!({"state_dir": folder})));
    let try_publish = || gateway.api("publish", json!({"channel": "quick:a", "data": 1}));
    assert_contains(&try_publish()["error"]["cause"].to_string(), "state_dir");
    gateway.publish("plain:a", 1);
    fs::remove_file(&folder).unwrap();
    endpoint
        .report_of(&wait_for("it can be kept", || try_publish().pointer("/result/id").cloned()));
}
