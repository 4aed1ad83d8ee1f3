//! Long polling, and the switch from it to WebSocket.

use std::thread;

use super::{WEBSOCKET, auth, settings};
use crate::engine::{cluster, engine_at, store, wait_until_met};
use crate::support::*;
use crate::upgrade::Node;

#[test]
fn an_early_switch_leaves_one_socket_with_the_handshakes_credentials() {
    let gateway = Gateway::with(settings(json!({})));

    let switched = || {
        let session = Polled::open(&gateway, &format!("&token={}", token::of("ann")));
        let mut socket = session.probe(&gateway);
        session.post(&gateway, "40");
        assert_eq!(session.poll(&gateway).unwrap(), ["6"]);
        socket.send("5");
        assert!(socket.text().starts_with("40{"));
        (gateway.metric(r#"doorbell_closed_total{reason="switched"}"#) == 1.0)
            .then_some((session, socket))
    };
    let (session, mut socket) = wait_for("a switch that comes in time", switched);
    gateway.wait_for_metric("doorbell_connections", 1);
    assert_eq!(session.poll(&gateway), None);
    gateway.publish("#ann", 1);
    assert_eq!(socket.text(), r#"42["message",1]"#);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn polls_reach_any_node_and_a_late_switch_and_upgrades_lose_nothing() {
    let redis = store(BrokerKind::Redis);
    let keys = settings(engine_at(BrokerKind::Redis, redis.address));
    let nodes = [(); 2].map(|()| Node::with(keys.clone()));
    nodes.iter().for_each(|node| wait_until_met(node, 2));
    let ([home, other], mut heard) = (&nodes, Vec::new());
    let session = Polled::sign_in(home, other);
    let publish = |numbers: std::ops::Range<u32>| numbers.for_each(|n| home.publish("#ann", n));
    let mut poll_until = |count| {
        while heard.len() < count {
            let packets = session.poll(&nodes[heard.len() % 2]).unwrap();
            assert!(packets.len() <= 16);
            heard.extend(packets);
        }
    };
    publish(0..40);
    home.replace();
    poll_until(40);

    let mut waiting = Raw::connect(other.address);
    waiting.send(raw::get(&session.target(), ""));
    nodes.iter().for_each(Node::replace);
    publish(40..41);
    heard.push(waiting.response().body);

    let mut socket = session.probe(other);
    thread::scope(|scope| {
        scope.spawn(|| publish(41..200));
        heard.extend(session.poll(home).unwrap().into_iter().filter(|it| it != "6"));
        socket.send("5");
        nodes.iter().for_each(Node::replace);
    });
    heard.extend((heard.len()..200).map(|_| socket.text()));
    assert_eq!(heard, (0..200).map(|n| format!(r#"42["message",{n}]"#)).collect::<Vec<_>>());
    socket.send("40/other,");
    assert!(socket.text().starts_with("44/other,"));
    drop(socket);
    nodes.iter().for_each(|node| node.wait_for_metric("doorbell_connections", 0));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn a_session_ends_rather_than_lose_a_packet() {
    let nats = store(BrokerKind::Nats);
    let mut keys = settings(engine_at(BrokerKind::Nats, nats.address));
    keys["client.queue_max_size"] = 10_000.into();
    let [home, other] = &cluster(&keys);
    let closed =
        |reason| home.wait_for_metric(&format!(r#"doorbell_closed_total{{reason="{reason}"}}"#), 1);

    // A proxy sends a poll again, whose answer it has lost.
    let session = Polled::sign_in(home, other);
    home.publish("#ann", 1);
    let again = other.url(&format!("{}&t=same", session.target()));
    assert_eq!([(); 2].map(|()| http().get(&again).send().unwrap().status()), [200, 400]);
    closed("protocol_error");

    let session = Polled::sign_in(home, other);
    Raw::connect(other.address).send(raw::get(&session.target(), ""));
    closed("hung_up");

    let session = Polled::sign_in(home, other);
    (0..20).for_each(|_| home.publish("#ann", "a".repeat(1000)));
    closed("slow");
    assert_eq!(session.poll(other), None);
    assert_eq!(Polled("made-up".into()).poll(other), None);
    assert_eq!(other.post(&Polled("made-up".into()).target(), "3").status(), 400);

    let session = Polled::sign_in(home, other);
    home.process.signal(rustix::process::Signal::KILL);
    assert_eq!([session.poll(other), session.poll(other)], [None, None]);
}

#[test]
fn a_polling_client_is_pinged_and_hears_why_it_is_refused() {
    let keys = json!({"client.ping_interval": "1s", "client.pong_timeout": "990ms", "client.allowed_origins": ["https://a.example"]});
    let gateway = Gateway::with(settings(keys));
    let session = Polled::open(&gateway, "");
    session.post(&gateway, r#"40{"token":"no"}"#);
    let request = http().get(gateway.url(&session.target())).header("Origin", "https://a.example");
    let response = request.send().unwrap();
    assert_eq!(response.headers()["access-control-allow-origin"], "https://a.example");
    assert_contains(&response.text().unwrap(), r#""message":"invalid token""#);
    assert_eq!(session.poll(&gateway), None);

    let session = Polled::sign_in(&gateway, &gateway);
    assert_eq!(session.poll(&gateway).unwrap(), ["2"]);
    gateway.wait_for_metric(r#"doorbell_closed_total{reason="no_pong"}"#, 1);
    gateway.wait_for_metric("doorbell_connections", 0);
}

/// A session, by its id.
struct Polled(String);

impl Polled {
    fn open(gateway: &Gateway, query: &str) -> Self {
        let response = http().get(gateway.url(&format!("{POLLING}{query}"))).send().unwrap();
        let settings: Value = response.text().unwrap().strip_prefix('0').unwrap().parse().unwrap();
        Self(settings["sid"].as_str().unwrap().into())
    }

    fn sign_in(home: &Gateway, other: &Gateway) -> Self {
        let session = Self::open(home, "");
        session.post(other, &format!("40{}", auth("ann", &[])));
        assert!(session.poll(other).unwrap()[0].starts_with("40{"));
        session
    }

    fn target(&self) -> String {
        format!("{POLLING}&sid={}", self.0)
    }

    /// `None` once the session has ended.
    fn poll(&self, gateway: &Gateway) -> Option<Vec<String>> {
        let response = http().get(gateway.url(&self.target())).send().unwrap();
        assert!([200, 400].contains(&response.status().as_u16()));
        let packets = response.error_for_status().ok()?.text().unwrap();
        Some(packets.split('\x1e').map(String::from).collect())
    }

    fn post(&self, gateway: &Gateway, packets: &str) {
        assert_eq!(gateway.post(&self.target(), packets).text().unwrap(), "ok");
    }

    fn probe(&self, gateway: &Gateway) -> Client {
        let mut socket = gateway.upgrade(&format!("{WEBSOCKET}&sid={}", self.0)).open();
        socket.send("2probe");
        assert_eq!(socket.text(), "3probe");
        socket
    }
}

const POLLING: &str = "/socket.io/?EIO=4&transport=polling";
