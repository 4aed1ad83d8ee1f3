//! Connections with TLS move like any others.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustls::HandshakeKind;
use rustls::version::{TLS12, TLS13};

use super::failing::fail_at_each_step;
use super::*;
use crate::support::raw::{FIN, PING};
use crate::tls::{sign_in, sign_in_as, suites, unsent};

#[test]
fn every_cipher_goes_on_with_no_event_lost_and_the_old_process_ends() {
    let (certificate, mut node) = secure(json!({"http_api.external": true}));
    let client = |suite| certificate.client_with(&[suite], suite.version());
    let mut quiet: Vec<_> =
        suites().map(|suite| sign_in_as(&node, &client(suite), "bob")).collect();
    let mut ann = sign_in(&node, &certificate.client(&TLS13));
    let root = reqwest::Certificate::from_pem(certificate.pem().as_bytes()).unwrap();
    let pooled = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([root]);
    let (pooled, url) = (pooled.build().unwrap(), format!("https://{}/api/publish", node.address));
    let kept_alive = |data: Value| {
        let request = pooled.post(&url).header("X-API-Key", API_KEY);
        let response = request.json(&json!({"channel": "#ann", "data": data})).send().unwrap();
        assert_eq!(response.text().unwrap(), r#"{"result":{}}"#);
    };
    assert_unbroken(
        &[&kept_alive],
        || ann.expect("pub")["data"].take(),
        || {
            for round in ["first", "second", "third"] {
                node.replace();
                for bob in &mut quiet {
                    bob.send(raw::frame(FIN | PING, round)).expect_pong(round);
                    // TLS 1.2 has no such thing, and says so.
                    let _ = bob.tls().refresh_traffic_keys();
                }
            }
        },
    );
    assert_eq!(node.gateway.process.wait().code(), Some(0));
}

#[test]
fn half_read_records_and_handshakes_that_have_not_begun_go_on() {
    let (certificate, node) = secure(json!({}));
    let mut halves = Vec::new();
    for version in [&TLS12, &TLS13] {
        for cut in [1, 4, 5, 6, 20, 30] {
            let mut ann = sign_in(&node, &certificate.client(version));
            ann.tls().writer().write_all(&raw::frame(FIN | PING, "hello")).unwrap();
            let mut record = unsent(&mut ann);
            let rest = record.split_off(cut);
            let held = node.metric("doorbell_partial_input_bytes");
            ann.stream().write_all(&record).unwrap();
            eventually("it is read", || node.metric("doorbell_partial_input_bytes") > held);
            halves.push((ann, rest));
        }
    }
    let silent = Raw::connect(node.address);
    sign_in(&node, &certificate.client(&TLS13));

    node.replace();
    node.replace();
    for (mut ann, rest) in halves {
        ann.stream().write_all(&rest).unwrap();
        ann.expect_pong("hello");
    }
    let mut late = silent.secured(&certificate.client(&TLS13));
    late.send(raw::upgrade(&token::of("bob"))).expect_connected();
}

#[test]
fn half_sent_records_follow_in_order_and_shared_payloads_stay_shared() {
    let settings = json!({"client.queue_max_size": 4 << 20, "limits.unsent_bytes": 4_u64 << 30});
    let (certificate, node) = secure(settings);
    let clients = [&TLS12, &TLS13].map(|version| certificate.client(version));
    let mut stalled: Vec<_> = (0..100).map(|index| sign_in(&node, &clients[index % 2])).collect();
    let padding = "x".repeat(500_000);
    (0..4).for_each(|number| node.publish("#ann", json!([number, padding])));
    eventually("they are behind", || node.metric("doorbell_output_unsent_bytes") > 150e6);

    node.replace();
    node.replace();
    let resident = anonymous_bytes(node.pid());
    assert!(resident < 40 << 20, "{resident} bytes, where copies would take over 150 million");
    node.publish("#ann", json!([4, padding]));
    for ann in &mut stalled[..4] {
        (0..=4).for_each(|number| assert!(ann.expect("pub")["data"] == json!([number, padding])));
    }
}

#[test]
fn tickets_of_the_old_process_resume_on_the_new_one() {
    let (certificate, node) = secure(json!({}));
    let clients = [&TLS12, &TLS13].map(|version| certificate.client(version));
    clients.iter().for_each(|client| _ = sign_in(&node, client));
    node.replace();
    for client in &clients {
        assert_eq!(sign_in(&node, client).tls().handshake_kind(), Some(HandshakeKind::Resumed));
    }
}

#[test]
fn connections_keep_their_tls_when_the_new_process_has_none() {
    let (certificate, node) = secure(json!({}));
    let mut ann = sign_in(&node, &certificate.client(&TLS13));
    node.reconfigure(|config| config["http_server"]["tls"] = json!({}));
    node.replace();
    let mut plain = node.connect("ann");
    node.publish("#ann", 1);
    assert_eq!([&ann.expect("pub")["data"], &plain.data()], [1, 1]);
}

/// A record under a nonce that had been used, or skipped, would not open at the client.
#[test]
#[ignore = "needs Python; run scripts/test"]
fn killing_the_new_process_at_any_step_loses_no_record() {
    for version in [&TLS12, &TLS13] {
        let (certificate, node) = secure(json!({}));
        let mut ann = sign_in(&node, &certificate.client(version));
        assert_unbroken(
            &[&|data| node.publish("#ann", data)],
            || ann.expect("pub")["data"].take(),
            || fail_at_each_step(&node),
        );
    }
}

#[test]
#[ignore = "needs Python; run scripts/test"]
fn process_of_version_1_is_hung_up_on_so_that_it_sends_its_tls_clients_away() {
    let doorbell = Doorbell::new().file("doorbell.toml", "client.token.hmac_secret_key = 'secret'");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/version_1.py");
    let mut command = Command::new("python3");
    command.args([script, BINARY, "serve", "-a", "127.0.0.1", "-p", "0"]);
    let mut old = Process::spawn(command.current_dir(doorbell.path("")));
    assert!(old.wait().success(), "{}", old.stderr());
}

#[test]
#[ignore = "needs openssl; run scripts/test"]
fn openssl_pads_changes_keys_and_keeps_its_connection() {
    let (certificate, node) = secure(json!({}));
    for (flags, has_updates) in [
        ("-tls1_3 -ciphersuites TLS_AES_128_GCM_SHA256 -record_padding 512", true),
        ("-tls1_3 -ciphersuites TLS_AES_256_GCM_SHA384 -record_padding 16384", true),
        ("-tls1_3 -ciphersuites TLS_CHACHA20_POLY1305_SHA256", true),
        ("-tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256", false),
        ("-tls1_2 -cipher ECDHE-ECDSA-AES256-GCM-SHA384", false),
        ("-tls1_2 -cipher ECDHE-ECDSA-CHACHA20-POLY1305", false),
    ] {
        let (mut keyboard, input) = UnixStream::pair().unwrap();
        let mut command = Command::new("openssl");
        command.args(["s_client", "-verify_return_error", "-connect", &node.address.to_string()]);
        command.arg("-CAfile").arg(certificate.path()).args(flags.split(' '));
        let mut client = Process::spawn_reading(&mut command, OwnedFd::from(input));
        for round in 1..=2 {
            if has_updates {
                keyboard.write_all(b"K\n").unwrap();
                eventually("it changes keys", || {
                    client.stderr().matches("KEYUPDATE").count() == round
                });
            }
            keyboard.write_all(raw::get("/doorbell.js", "").as_bytes()).unwrap();
            let script = include_str!("../../../../client/doorbell.js");
            eventually(flags, || client.stdout().matches(script).count() == round);
            (round == 1).then(|| node.replace());
        }
        keyboard.write_all(raw::get("/doorbell.js", "Connection: close\r\n").as_bytes()).unwrap();
        assert!(client.wait().success(), "it saw a clean end: {}", client.stderr());
    }
}

fn secure(settings: Value) -> (Certificate, Node) {
    let certificate = Certificate::new();
    let node = Node::with(certificate.settings(settings));
    (certificate, node)
}
