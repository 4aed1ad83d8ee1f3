//! Signing in to NATS, and being refused by it.

use crate::support::*;

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn denied_subject_fails_readiness_by_name() {
    let bus = ["doorbell.publish", "doorbell.publish.nodes"];
    let engine =
        ["doorbell.v1.events.plain", "doorbell.v1.history.test", "$JS.API.DIRECT.GET.DOORBELL_V1"];
    let denials = bus.iter().chain(&engine).map(|subject| ("publish", *subject));
    for (action, subject) in denials.chain([("subscribe", "doorbell.publish")]) {
        let mut broker = Broker::stopped(BrokerKind::Nats);
        let user = json!({"user": "ann", "password": "sesame", "permissions": {action: {"deny": [subject]}}});
        broker.start_with_config(
            &json!({"jetstream": {"store_dir": "data"}, "authorization": {"users": [user]}}),
        );
        let url = broker.url_at(format!("ann:sesame@{}", broker.address));
        let gateway = Gateway::with(match bus.contains(&subject) {
            true => json!({"bus.url": url}),
            false => json!({"engine.type": "nats", "engine.nats.url": url}),
        });
        gateway.wait_for_objection(&format!("to \"{subject}\""));
        if action == "publish" && [bus[0], engine[0]].contains(&subject) {
            assert_eq!(
                gateway.api("publish", json!({"channel": "a", "data": 1}))["error"]["code"],
                100
            );
        }
        assert!(!gateway.process.stderr().contains("the bus is up"));
    }
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn nkey_signs_in() {
    let (key, stranger) = (nkeys::KeyPair::new_user(), nkeys::KeyPair::new_user());
    let mut broker = Broker::stopped(BrokerKind::Nats);
    broker.start_with_config(&json!({"authorization": {"users": [{"nkey": key.public_key()}]}}));
    let with_file = |text: String| {
        let settings = json!({"bus.url": broker.url(), "bus.nats.nkey_file": "user.nk"});
        Gateway::of(Doorbell::new().file("user.nk", &text), settings)
    };
    with_file(format!("\u{feff}{}\r\n{}\r\n", key.seed().unwrap(), key.public_key()))
        .wait_until_ready();
    with_file(stranger.seed().unwrap()).wait_for_objection("authorization violation");
    with_file(key.public_key()).wait_for_objection("nkey_file: it has no user's seed");
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn credentials_file_signs_in() {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
    use nkeys::KeyPair;
    let (operator, account, user) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_user());
    let jwt = |issuer: &KeyPair, subject: &KeyPair, kind: &str| {
        let unlimited = json!({"subs": -1, "data": -1, "payload": -1});
        let mut nats = unlimited.clone();
        (nats["type"], nats["version"], nats["limits"]) = (kind.into(), 2.into(), unlimited);
        nats["limits"]["conn"] = (-1).into();
        let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": token::now(), "nats": nats});
        let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims]
            .map(|it| BASE64.encode(it.to_string()))
            .join(".");
        format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
    };
    let mut broker = Broker::stopped(BrokerKind::Nats);
    broker.start_with_config(&json!({
        "operator": jwt(&operator, &operator, "operator"),
        "resolver": "MEMORY",
        "resolver_preload": {account.public_key(): jwt(&operator, &account, "account")},
    }));
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    let file = block("NATS USER JWT", jwt(&account, &user, "user"))
        + &block("USER NKEY SEED", user.seed().unwrap());
    let settings = json!({"bus.url": broker.url(), "bus.nats.credentials_file": "user.creds"});
    let gateway = Gateway::of(Doorbell::new().file("user.creds", &file), settings);
    gateway.wait_until_ready();
    gateway.assert_reaches("#ann", &mut gateway.connect("ann"));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn frozen_server_in_the_list_is_passed_over() {
    let broker = Broker::running(BrokerKind::Nats);
    let frozen = [(); 3].map(|()| Proxy::to(broker.address));
    frozen.iter().for_each(Proxy::freeze);
    let urls = frozen.each_ref().map(|link| broker.url_at(link.address)).join(",");
    let gateway = Gateway::with(json!({"bus.url": format!("{urls},{}", broker.url())}));
    gateway.wait_until_ready();
}
