//! What counts as a receipt, on one node.

use super::*;
use crate::engine::{member, resume};

#[test]
fn event_ends_as_delivered_or_as_undelivered_with_its_reason() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(endpoint.settings(json!({})));
    let (mut tab, mut phone) = (gateway.connect("ann"), gateway.connect("ann"));
    let delivered = publish(&gateway, "#ann");
    assert_eq!(
        [acknowledge(&mut tab), acknowledge(&mut phone)],
        [delivered.clone(), delivered.clone()]
    );
    let _frozen = member(&gateway, "bob", "quick:frozen");
    let [frozen, absent] =
        ["quick:frozen", "quick:absent"].map(|channel| publish(&gateway, channel));
    endpoint.assert_reports(
        &gateway,
        &[(&delivered, "delivered"), (&frozen, "undelivered"), (&absent, "undelivered")],
    );

    let fields = |event| {
        let mut report = endpoint.report_of(event);
        assert!(report["time"].take().as_u64().unwrap().abs_diff(token::now()) < 60);
        assert!(report["id"].take().is_string());
        report
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["id", "time", "time_ms", "event", "kind"].contains(&&**key));
        report
    };
    assert_eq!(fields(&delivered), json!({"channel": "#ann", "user": "ann"}));
    assert_eq!(
        fields(&frozen),
        json!({"channel": "quick:frozen", "data": {"n": 1}, "reason": "unacknowledged"})
    );
    assert_eq!(fields(&absent)["reason"], "offline");
    assert_eq!(
        gateway.api("publish", json!({"channel": "plain:a", "data": 1})),
        json!({"result": {}})
    );
}

#[test]
fn only_a_member_can_acknowledge_and_unknown_ids_are_passed_over() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(endpoint.settings(json!({})));
    let (id, mut eve) = (publish(&gateway, "#ann"), gateway.connect("eve"));
    let ids = json!([id, "nonsense", "f".repeat(32)]);
    eve.send(json!({"ack": ids}).to_string());
    eve.send(format!(" {}", json!({"ack": ids})));
    assert_eq!(post_receipts(&gateway, &token::of("eve"), ids.clone()), 204);
    assert_eq!(post_receipts(&gateway, "forged", ids.clone()), 401);
    let own = publish(&gateway, "#eve");
    acknowledge(&mut eve);
    endpoint.assert_reports(&gateway, &[(&own, "delivered")]);

    assert_eq!(post_receipts(&gateway, &token::of("ann"), ids), 204);
    assert_eq!(endpoint.report_of(&id)["kind"], "delivered");
}

#[test]
fn posted_receipt_needs_sound_credentials_and_is_no_connection() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(endpoint.settings(json!({
        "client.subscribe_to_user_personal_channel.single_connection": true,
        "client.user_connection_limit": 1,
        "client.allowed_origins": ["https://mail.example"],
    })));
    let mut ann = gateway.connect("ann");
    call(&gateway, "subscribe", json!({"user": "ann", "channel": "granted"}));
    ann.expect("subscribe");
    let id = publish(&gateway, "granted");
    assert_eq!(post_receipts(&gateway, &token::of("ann"), json!([id])), 204);
    assert_eq!(endpoint.report_of(&id)["kind"], "delivered");
    assert_eq!(ann.expect("pub")["id"], id);

    call(
        &gateway,
        "disconnect",
        json!({"user": "bob", "sid": "s", "revoke_until": token::now() + 600}),
    );
    for claims in [json!({"sub": "bob", "sid": "s"}), json!({"sub": "bob", "exp": 1})] {
        assert_eq!(post_receipts(&gateway, &token::with(claims), json!([])), 401);
    }
    for ids in [json!("text"), json!([1]), json!(vec!["a"; 1001])] {
        assert_eq!(post_receipts(&gateway, &token::of("ann"), ids), 400);
    }
    let from = |origin| {
        let request = http().post(gateway.url("/notify/ack")).header("Origin", origin);
        let cookie = format!("doorbell_token={}", token::of("ann"));
        request.header("Cookie", cookie).body(r#"{"ack":[]}"#).send().unwrap()
    };
    let allowed = from("https://mail.example");
    assert_eq!(allowed.status(), 204);
    assert_eq!(allowed.headers()["access-control-allow-origin"], "https://mail.example");
    assert_eq!(from("https://other.example").status(), 403);
}

#[test]
fn replayed_event_has_its_id_and_a_repeated_publish_has_the_first_ones() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(endpoint.settings(json!({})));
    let request = json!({"channel": "#ann", "data": 1, "idempotency_key": "k"});
    let [first, repeat] = [(); 2].map(|()| call(&gateway, "publish", request.clone()));
    assert_eq!(first, repeat);
    let mut ann = resume(&gateway, "ann", &json!({"epoch": first["epoch"]}));
    assert_eq!(acknowledge(&mut ann), first["id"]);
    endpoint.report_of(&first["id"]);
    assert_eq!(call(&gateway, "publish", request), first);

    let broadcast =
        call(&gateway, "broadcast", json!({"channels": ["quick:a", "quick:b"], "data": 1}));
    let [a, b] = [0, 1].map(|index| &broadcast["responses"][index]["result"]["id"]);
    endpoint.assert_reports(
        &gateway,
        &[(&first["id"], "delivered"), (a, "undelivered"), (b, "undelivered")],
    );
}

#[test]
fn sdks_receipt_is_its_answer_to_a_ping_that_follows_the_event() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(
        endpoint.settings(json!({"client.ping_interval": "2h", "client.pong_timeout": "1h"})),
    );
    let mut sdk = Sdk::with_claims(&gateway, json!({"sub": "ann", "channels": ["news"]}));
    let first = publish(&gateway, "news");
    assert_eq!((sdk.push()["pub"]["id"].take(), sdk.message()), (first.clone(), json!({})));
    let second = publish(&gateway, "news");
    sdk.push();
    sdk.client.send("{}");
    assert_eq!(sdk.message(), json!({}), "the second event needs a ping of its own");
    endpoint.assert_reports(&gateway, &[(&first, "delivered")]);
    sdk.client.send("{}");
    assert_eq!(endpoint.report_of(&second)["kind"], "delivered");
}
