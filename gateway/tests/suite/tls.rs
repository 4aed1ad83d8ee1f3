//! TLS on the public port.

use std::io::Write;
use std::sync::Arc;

use rustls::ConnectionTrafficSecrets::{Aes128Gcm, Aes256Gcm};
use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::cipher::OutboundPlainMessage;
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, ClientConfig, ContentType, HandshakeKind, ProtocolVersion,
    SignatureAlgorithm, SupportedCipherSuite,
};

use crate::support::raw::{CLOSE, FIN, PING, TEXT};
use crate::support::*;

#[test]
fn both_versions_carry_pushes_of_any_size_and_end_cleanly() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    for version in [&TLS12, &TLS13] {
        let mut ann = sign_in(&gateway, &certificate.client(version));
        assert_eq!(ann.tls().protocol_version(), Some(version.version));
        // With its envelope, one of the middle sizes fills a record exactly.
        for size in [1, 900_000].into_iter().chain(16_340..16_350) {
            let data = text(size);
            gateway.publish("#ann", data.as_str());
            assert!(ann.expect("pub")["data"] == data, "{size} bytes arrive unchanged");
        }
        ann.send(raw::frame(FIN | PING, "hello")).expect_pong("hello");
        assert_eq!(ann.send(raw::frame(FIN | CLOSE, [3, 232])).close_code(), Some(1000));
        assert_eq!(ann.rest(), b"", "TLS's own farewell comes before the end");
    }
}

#[test]
fn every_cipher_carries_both_ways_changes_keys_and_refuses_a_forged_record() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    assert_eq!(suites().count(), 6);
    for suite in suites() {
        let mut ann = sign_in(&gateway, &certificate.client_with(&[suite], suite.version()));
        for round in ["first", "second", "third"] {
            ann.send(raw::frame(FIN | PING, round)).expect_pong(round);
            if suite.tls13().is_some() {
                ann.tls().refresh_traffic_keys().unwrap();
            }
        }
        ann.send(raw::frame(FIN | PING, "last")).expect_pong("last");

        let alert = alert_for(&mut ann, &record(23, 40));
        assert_eq!(alert, AlertDescription::BadRecordMac, "{suite:?}");
    }
    gateway.wait_for_metric("doorbell_connections", 0);
}

#[test]
fn close_notify_is_answered() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    for version in [&TLS12, &TLS13] {
        let mut ann = sign_in(&gateway, &certificate.client(version));
        ann.tls().send_close_notify();
        // Without one, the end of the stream would be an error.
        assert_eq!(ann.send("").rest(), b"");
    }
}

#[test]
fn key_update_may_be_split_over_records() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    let mut config = ClientConfig::clone(&certificate.client(&TLS13));
    config.enable_secret_extraction = true;
    let ann = sign_in(&gateway, &config.into());
    let mut socket = ann.stream().try_clone().unwrap();
    let tls = ann.into_tls();
    let suite = tls.negotiated_cipher_suite().and_then(|suite| suite.tls13()).unwrap();
    let (sequence, Aes128Gcm { key, iv } | Aes256Gcm { key, iv }) =
        tls.dangerous_extract_secrets().unwrap().tx
    else {
        panic!("the cipher is AES");
    };
    assert_eq!(sequence, 1, "only the request has been sent");
    let mut sealer = suite.aead_alg.encrypter(key, iv);
    // The first is thrown away: the library wants its nonces to count up from zero.
    let parts = [&[][..], &[24, 0], &[0, 1, 0]].into_iter().zip(0..).map(|(part, sequence)| {
        let (typ, version) = (ContentType::Handshake, ProtocolVersion::TLSv1_2);
        let message = OutboundPlainMessage { typ, version, payload: part.into() };
        sealer.encrypt(message, sequence).unwrap().encode()
    });
    socket.write_all(&parts.skip(1).collect::<Vec<_>>().concat()).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    gateway.wait_for_metric("doorbell_closed_total{reason=\"hung_up\"}", 1);
}

#[test]
fn strangers_half_records_and_handshakes_spend_only_their_own_budget() {
    let certificate = Certificate::new();
    let limits = json!({"limits.stranger_bytes": 200_000, "limits.partial_input_bytes": 200_000,
        "limits.handshake_timeout": "10m"});
    let (gateway, client) = (certificate.gateway(limits), certificate.client(&TLS13));
    let mut ann = sign_in(&gateway, &client);
    let hoard = |_| {
        let mut stranger = Raw::connect(gateway.address);
        stranger.send(&record(22, 16_000)[..15_000]);
        stranger
    };
    let _strangers: Vec<_> = (0..30).map(hoard).collect();
    eventually("they are charged", || gateway.metric("doorbell_stranger_bytes") > 100_000.0);
    assert_eq!(gateway.metric("doorbell_partial_input_bytes"), 0.0);
    eventually("some are dropped", || gateway.metric("doorbell_stranger_bytes") <= 150_000.0);
    ann.send(raw::frame(FIN | PING, "hello")).expect_pong("hello");
    sign_in(&gateway, &client);
}

#[test]
fn idle_connection_takes_at_most_400_bytes_also_after_traffic() {
    let certificate = Certificate::new();
    let gateway =
        certificate.gateway(json!({"runtime.reactors": 1, "client.ping_interval": "10m"}));
    let mut clients = Vec::new();
    let mut grow_to = |count: usize| {
        for user in clients.len()..count {
            let mut client = sign_in_as(&gateway, &certificate.client(&TLS13), &user.to_string());
            gateway.publish(&format!("#{user}"), "x".repeat(20_000));
            client.expect("pub");
            client.send(raw::frame(FIN | PING, "hello")).expect_pong("hello");
            clients.push(client);
        }
        gateway.process.resident_bytes()
    };
    let (before, after) = (grow_to(512), grow_to(512 + 2048));
    let each = (after - before) / 2048;
    assert!(each <= 400, "{each} bytes");
}

#[test]
fn key_update_that_comes_with_the_end_of_the_handshake_is_answered() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    let mut ann = Raw::connect(gateway.address).secured(&certificate.client(&TLS13));
    let mut socket = ann.stream().try_clone().unwrap();
    while ann.tls().is_handshaking() {
        assert!(ann.tls().read_tls(&mut socket).unwrap() > 0);
        ann.tls().process_new_packets().unwrap();
    }
    ann.tls().refresh_traffic_keys().unwrap();
    ann.tls().writer().write_all(raw::upgrade(&token::of("ann")).as_bytes()).unwrap();
    socket.write_all(&unsent(&mut ann)).unwrap();
    ann.expect_connected();
}

#[test]
fn each_bad_record_gets_the_alert_that_names_its_fault() {
    use AlertDescription::{RecordOverflow, UnexpectedMessage};
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    for (version, record, expected) in [
        (&TLS13, record(20, 1), UnexpectedMessage),
        (&TLS13, record(23, 16_384 + 257), RecordOverflow),
        (&TLS12, record(23, 16_384 + 2049), RecordOverflow),
    ] {
        let mut ann = sign_in(&gateway, &certificate.client(version));
        assert_eq!(alert_for(&mut ann, &record), expected, "{version:?}");
    }
}

#[test]
fn flood_of_key_updates_ends_the_connection() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    let mut ann = sign_in(&gateway, &certificate.client(&TLS13));
    (0..100).for_each(|_| ann.tls().refresh_traffic_keys().unwrap());
    let flood = unsent(&mut ann);
    assert_eq!(alert_for(&mut ann, &flood), AlertDescription::UnexpectedMessage);
}

#[test]
fn large_requests_are_read_to_their_end() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({"http_api.external": true}));
    let client = certificate.client(&TLS13);
    let mut ann = sign_in(&gateway, &client);
    let mut backend = Raw::connect(gateway.address).secured(&client);
    for size in (1..=12).map(|step| step * 70_001) {
        let data = text(size);
        let body = json!({"channel": "#ann", "data": data}).to_string();
        let headers = format!("Host: a\r\nX-API-Key: {API_KEY}\r\nContent-Length: {}", body.len());
        backend.send(format!("POST /api/publish HTTP/1.1\r\n{headers}\r\n\r\n{body}"));
        assert_eq!(backend.response().status, 200);
        assert!(ann.expect("pub")["data"] == data, "{size} bytes arrive unchanged");
    }
}

#[test]
fn slow_reader_gets_an_unbroken_prefix_and_then_3008() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({"client.queue_max_size": 200_000}));
    let mut ann = sign_in(&gateway, &certificate.client(&TLS13));
    let (padding, mut published) = (text(40_000), 0);
    eventually("the reader is found slow", || {
        gateway.publish("#ann", json!([published, padding]));
        published += 1;
        gateway.metric("doorbell_closed_total{reason=\"slow\"}") == 1.0
    });

    let mut received = 0;
    let farewell = loop {
        let (opcode, payload) = ann.frame();
        assert_eq!(opcode, TEXT);
        let push: Value = serde_json::from_slice(&payload).unwrap();
        let Some(event) = push.get("pub") else { break push };
        assert!(event["data"] == json!([received, padding]), "event {received} is whole");
        received += 1;
    };
    assert!((1..published).contains(&received), "{received} of {published}");
    assert_eq!(farewell["disconnect"]["code"], 3008);
    assert_eq!(ann.close_code(), Some(3008));
}

#[test]
fn session_resumes_on_its_node_and_on_those_with_its_ticket_key() {
    use HandshakeKind::{Full, Resumed};
    let certificate = Certificate::new();
    let [old, new] = ["o", "n"].map(|letter| letter.repeat(32));
    let [alone, first, rotated, stranger] = [vec![], vec![&old], vec![&new, &old], vec![&new]]
        .map(|keys| certificate.gateway(json!({"http_server.tls.ticket_keys": keys})));
    for version in [&TLS12, &TLS13] {
        for (from, to, expected) in [
            (&alone, &alone, Resumed),
            (&first, &rotated, Resumed),
            (&rotated, &stranger, Resumed),
            (&first, &stranger, Full),
        ] {
            let client = certificate.client(version);
            assert_eq!(sign_in(from, &client).tls().handshake_kind(), Some(Full));
            assert_eq!(sign_in(to, &client).tls().handshake_kind(), Some(expected), "{version:?}");
        }
    }
}

#[test]
fn plain_request_and_stalled_handshake_are_dropped() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({"limits.handshake_timeout": "500ms"}));
    let answer = Raw::connect(gateway.address).send(raw::get("/notify", "")).rest();
    assert_eq!(answer[0], 21, "an alert record");
    gateway.wait_for_metric("doorbell_refused_total{reason=\"tls\"}", 1);

    assert_eq!(Raw::connect(gateway.address).send([22, 3, 1, 2, 0, 1]).rest(), b"");
}

pub fn sign_in(gateway: &Gateway, client: &Arc<ClientConfig>) -> Raw {
    sign_in_as(gateway, client, "ann")
}

pub fn sign_in_as(gateway: &Gateway, client: &Arc<ClientConfig>, user: &str) -> Raw {
    let mut raw = Raw::connect(gateway.address).secured(client);
    raw.send(raw::upgrade(&token::of(user))).expect_connected();
    raw
}

/// Those that go with the tests' certificates, whose keys are on a curve.
pub fn suites() -> impl Iterator<Item = SupportedCipherSuite> {
    let all = ALL_CIPHER_SUITES.iter().copied();
    all.filter(|suite| suite.usable_for_signature_algorithm(SignatureAlgorithm::ECDSA))
}

/// A record that no key has sealed.
fn record(kind: u8, length: u16) -> Vec<u8> {
    [&[kind, 3, 3][..], &length.to_be_bytes(), &vec![1; length.into()]].concat()
}

/// Takes the records that the client has yet to send.
pub fn unsent(client: &mut Raw) -> Vec<u8> {
    let mut records = Vec::new();
    while client.tls().write_tls(&mut records).unwrap() > 0 {}
    records
}

fn alert_for(client: &mut Raw, records: &[u8]) -> AlertDescription {
    let mut socket = client.stream().try_clone().unwrap();
    socket.write_all(records).unwrap();
    loop {
        assert!(client.tls().read_tls(&mut socket).unwrap() > 0, "it ended without an alert");
        match client.tls().process_new_packets() {
            Err(rustls::Error::AlertReceived(alert)) => return alert,
            other => _ = other.unwrap(),
        }
    }
}

/// Letters in no pattern, so that a byte lost or repeated shows.
fn text(size: usize) -> String {
    let mut random = fastrand::Rng::with_seed(size as u64);
    (0..size).map(|_| random.alphabetic()).collect()
}
