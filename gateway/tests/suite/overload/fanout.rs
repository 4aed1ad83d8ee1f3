//! A large fan-out gives way to the kernel's memory and to all other work, and when events pile up
//! behind it, publishers feel it.

use super::*;

crate::on_both_brokers!(bus_overflow_becomes_a_resync);

#[test]
fn all_else_passes_a_fan_out_that_is_held_back_and_its_payload_is_stored_once() {
    let (gateway, mut members) = held_fanout(json!({}));
    // The last to join is yet to be reached.
    gateway.assert_reaches(&format!("#user{}", MEMBERS - 1), members.last_mut().unwrap());
    assert_answers_ping(&mut Raw::sign_in(&gateway, "ann"));
    assert!((LARGE..2 * LARGE).contains(&(gateway.metric(PENDING) as usize)));
}

#[test]
fn small_events_do_not_overtake_large_ones_at_the_minimum_rate() {
    let (gateway, members) = audience(json!({"limits.fanout_min_rate": 2 << 20}));
    let events = [numbered(0, LARGE), numbered(1, 1), numbered(2, LARGE), numbered(3, 1)];
    events.iter().for_each(|event| gateway.publish("all", event.as_str()));
    for mut member in members {
        events.iter().for_each(|event| assert_eq!(member.data(), *event));
    }
    assert!(gateway.metric(PACED) > 0.0);
}

#[test]
fn those_not_reached_by_the_deadline_get_a_resync() {
    let (gateway, mut members) = held_fanout(json!({"limits.fanout_timeout": "300ms"}));
    let mut told = 0;
    for member in &mut members {
        let push = member.push();
        if push["pub"]["data"] != numbered(0, LARGE) {
            assert_eq!(push, json!({"resync": {"reason": "overload"}}));
            told += 1;
        }
    }
    assert!(told > 0);
    gateway.wait_for_metric("doorbell_fanout_abandoned_total", told);
    gateway.wait_for_metric("doorbell_resyncs_total", told);
    gateway.assert_reaches("all", members.last_mut().unwrap());
}

#[test]
fn backlog_of_events_refuses_publishers_and_newcomers_but_serves_those_who_are_in() {
    let (gateway, members) = audience(json!({"limits.pending_event_bytes": LARGE / 2}));
    let mut ann = Raw::sign_in(&gateway, "ann");
    gateway.publish("all", numbered(0, LARGE));

    assert_api_is_behind(&gateway);
    assert_eq!(gateway.metric("doorbell_api_throttled_total"), 1.0);
    eventually("the gateway is not ready", || gateway.status("/ready") == 503);
    assert_turned_away(&knock(&gateway, "bob").response(), 503, "overloaded");
    assert_eq!(gateway.metric(&refused("overloaded")), 1.0);
    assert_answers_ping(&mut ann);

    // With nobody left to reach, the fan-out ends.
    drop(members);
    gateway.wait_until_ready();
    gateway.publish("#ann", "accepted");
    assert_eq!(ann.expect("pub")["data"], "accepted", "the call that got 429 did nothing");
}

fn bus_overflow_becomes_a_resync(kind: BrokerKind) {
    const SENT: usize = 100;
    let broker = Broker::running(kind);
    let (gateway, members) =
        audience(json!({"bus.url": broker.url(), "limits.pending_event_bytes": LARGE / 2}));
    let mut ann = gateway.connect("ann");
    broker.publish("all", numbered(0, LARGE));
    eventually("the fan-out is held back", || gateway.metric(PACED) > 0.0);
    (0..SENT).for_each(|number| broker.publish("#ann", numbered(number, 1024)));
    assert_api_is_behind(&gateway);

    drop(members);
    let mut heard = Vec::new();
    loop {
        let push = ann.push();
        let Some(data) = push["pub"]["data"].as_str() else {
            assert_eq!(push, json!({"resync": {"reason": "bus"}}));
            break;
        };
        heard.push(data.to_owned());
    }
    assert!(heard.len() < SENT && heard.is_sorted_by(|earlier, later| earlier < later));
    assert!(gateway.metric("doorbell_bus_gaps_total") > 0.0);
    gateway.wait_until_ready();
    let mut bob = gateway.connect("bob");
    broker.publish("#bob", "back");
    while bob.push()["pub"]["data"] != "back" {}
}

/// Members of `all`, on a gateway that finds the kernel out of memory and by default waits for it.
fn audience(mut settings: Value) -> (Gateway, Vec<Client>) {
    settings["limits.kernel_tcp_bytes"] = 1.into();
    settings.as_object_mut().unwrap().entry("limits.fanout_min_rate").or_insert(1.into());
    let gateway = gateway(settings);
    gateway.wait_until_ready();
    let join = |number| gateway.open(&member_token(&format!("user{number}"))).connected();
    let members = (0..MEMBERS).map(join).collect();
    (gateway, members)
}

fn held_fanout(settings: Value) -> (Gateway, Vec<Client>) {
    let (gateway, members) = audience(settings);
    gateway.publish("all", numbered(0, LARGE));
    eventually("the fan-out is held back", || gateway.metric(PACED) > 0.0);
    (gateway, members)
}

#[track_caller]
fn assert_api_is_behind(gateway: &Gateway) {
    let response =
        gateway.post("/api/publish", json!({"channel": "#ann", "data": "refused"}).to_string());
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "1");
}

/// Together these are well over what a fan-out may write without asking the governor.
const MEMBERS: usize = 48;
const LARGE: usize = 16 * 1024;
const PACED: &str = "doorbell_fanout_paced_total";
const PENDING: &str = "doorbell_pending_event_bytes";
