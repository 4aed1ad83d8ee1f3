//! A gap is a fact in a channel's history, so clients that are away learn of it too.

use super::*;

crate::on_both_brokers!(refused_event_is_a_gap_for_those_who_resume_on_another_node);

#[test]
fn refused_event_is_a_gap_for_those_who_resume_on_a_lone_node() {
    let node = node(&with_ingest(json!({})));
    assert_refusal_is_a_gap(&node, &node);
}

fn refused_event_is_a_gap_for_those_who_resume_on_another_node(kind: BrokerKind) {
    let broker = store(kind);
    for settings in [engine_at(kind, broker.address), json!({"bus.url": broker.url()})] {
        let [one, other] = cluster(&with_ingest(settings));
        assert_refusal_is_a_gap(&one, &other);
    }
}

/// The event is lost between the engine and the node, which cannot know: nobody sent it.
#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn skipped_offset_is_told_even_after_an_earlier_resync() {
    let broker = store(BrokerKind::Redis);
    let node = node(&engine_at(BrokerKind::Redis, broker.address));
    let mut ann = member(&node, "ann", "news");
    for channel in ["#ann", "news"] {
        node.publish(channel, 1);
        assert_eq!(ann.data(), 1);
    }
    for channel in ["#ann", "news"] {
        broker.redis_cli(&format!("HINCRBY doorbell.v1.position{{c{channel}}} top 1"));
        node.publish(channel, 3);
        assert_eq!(ann.expect("resync")["reason"], "history");
        assert_eq!(ann.expect("pub"), json!({"data": 3, "offset": 3}));
    }
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn event_without_history_comes_once_though_redis_forgets_its_key() {
    let broker = store(BrokerKind::Redis);
    let node = node(&engine_at(BrokerKind::Redis, broker.address));
    let mut ann = member(&node, "ann", "plain:a");
    for _ in 0..2 {
        call(&node, "publish", json!({"channel": "plain:a", "data": 1, "idempotency_key": "a"}));
        broker.redis_cli("FLUSHALL");
    }
    assert_eq!(ann.data(), 1);
    node.assert_reaches("plain:a", &mut ann);
}

fn with_ingest(mut settings: Value) -> Value {
    settings["ingest"] =
        json!([{"name": "mail", "key": KEY, "channel": "#{to}", "idempotency_key": "{id}"}]);
    settings["limits.payload_size"] = 1024.into();
    settings
}

fn assert_refusal_is_a_gap(one: &Gateway, other: &Gateway) {
    let mut ann = other.connect("ann");
    one.publish("#ann", 1);
    assert_eq!(ann.data(), 1);
    // Ann has had an event, and Bob none. Hers is too large, and his lacks its id.
    for (user, id) in [("ann", json!(1)), ("bob", Value::Null)] {
        let mut present = other.connect(user);
        let position = present.connect["subs"][format!("#{user}")].clone();
        let event =
            json!({"to": user, "id": id, "text": "a".repeat(if id.is_null() { 1 } else { 2000 })});
        let response = http().post(one.url("/ingest/mail")).bearer_auth(KEY).json(&event).send();
        assert_eq!(response.unwrap().status(), 400);
        present.expect("resync");
        assert_eq!(resume(other, user, &position).expect("resync")["reason"], "history");

        one.publish(&format!("#{user}"), 2);
        assert_eq!(present.data(), 2, "one who was told is not told again");
    }
    assert_eq!(kept(other, "#ann"), json!([1, 2]), "a gap removes no event");
}

const KEY: &str = "key-of-the-ingest-route-0123456789";
