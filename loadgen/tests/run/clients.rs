//! Clients as a site has them: its protocol, its way to sign in, receipts, and coming back.

use std::io::Write;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::harness::{Finished, Loadgen, SECRET};
use crate::mock::{Faults, Mock};
use crate::servers::{Server, serve_json};

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn every_protocol_gets_its_events_through_tls_and_acknowledges_them() {
    let load = "--start 2 --tls --receipts --connections 20 --rate 50 --broadcasts 1 --duration 1s";
    let heartbeats =
        [("DOORBELL_CLIENT_PING_INTERVAL", "2s"), ("DOORBELL_CLIENT_PONG_TIMEOUT", "1900ms")];
    for run in each_protocol(load, &heartbeats) {
        let reported = ("receipts.reported.delivered", 50);
        run.expect(0, &[("events.delivered", 50), ("broadcast.delivered", 20), reported]);
    }
}

#[test]
#[ignore = "needs the doorbell binary and redis-server; run scripts/test"]
fn with_history_every_protocol_misses_nothing_when_a_gateway_is_killed() {
    let redis = Server::broker("redis-server --bind 127.0.0.1 --port");
    let engine = [
        ("DOORBELL_ENGINE_TYPE", "redis"),
        ("DOORBELL_ENGINE_REDIS_ADDRESS", &redis.address),
        ("DOORBELL_CHANNEL_WITHOUT_NAMESPACE_HISTORY_SIZE", "200"),
        ("DOORBELL_CHANNEL_WITHOUT_NAMESPACE_HISTORY_TTL", "5m"),
        ("DOORBELL_CHANNEL_WITHOUT_NAMESPACE_FORCE_RECOVERY", "true"),
    ];
    let load = "--start 2 --clustered --connections 10 --rate 50 --duration 2s --kill-at 500ms --max-missed 0 \
                --broadcasts 4 --broadcast-at 300ms --broadcast-interval 200ms";
    for run in each_protocol(load, &engine) {
        let back = ("recovery.reconnected", 5);
        run.expect(0, &[("events.delivered", 100), ("broadcast.delivered", 40), back]);
    }
}

#[test]
#[ignore = "needs the doorbell binary and redis-server; run scripts/test"]
fn without_history_what_is_missed_in_a_drain_is_told_apart_from_a_loss() {
    let redis = Server::broker("redis-server --bind 127.0.0.1 --port");
    let line = format!(
        "run --start 2 --bus redis://{} --connections 40 --rate 400 --duration 3s --stop-at 200ms --drain 2s",
        redis.address
    );
    let run = Loadgen::with_env(&line, &[("DOORBELL_SHUTDOWN_TIMEOUT", "1s")]).finish();
    run.expect(0, &[("events.lost", 0), ("recovery.reconnected", 20)])
        .says("told to read its state");
    assert_eq!(run.number("events.delivered") + run.number("events.missed"), 1200.0);
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn a_run_ends_though_connections_go_on_breaking_and_may_be_failed_for_what_they_missed() {
    let line = "run --start 1 --reconnect --connections 20 --rate 200 --duration 2s --drain 2s --max-missed 0";
    let run = Loadgen::with_env(line, &[("DOORBELL_CLIENT_MAX_AGE", "700ms")]).finish();
    run.expect(1, &[("events.lost", 0), ("recovery.still_away", 0)]).says("and --max-missed is 0");
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn gateways_that_are_said_to_be_a_cluster_and_are_not_are_found_out() {
    let probe = Loadgen::command("probe --start 2 --clustered --timeout 1s").finish();
    probe.expect(2, &[]).says("and --clustered)");
}

#[test]
fn a_silent_loss_still_fails_a_run_whose_clients_come_back() {
    let mock = Mock::start(Faults { drop: 20, ..Faults::default() });
    let load = " --reconnect --connections 3 --rate 50 --duration 1s --drain 500ms";
    let run = Loadgen::run(&(mock.flags() + load));
    run.expect(1, &[("events.missed", 0)]).says("events were lost");
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn clients_sign_in_by_a_private_key_by_a_file_of_tokens_and_by_a_cookie() {
    let key = rcgen::KeyPair::generate().unwrap();
    let gateway = Server::gateway(&[
        ("DOORBELL_CLIENT_TOKEN_ECDSA_PUBLIC_KEY", &key.public_key_pem()),
        ("DOORBELL_CLIENT_TOKEN_AUDIENCE", "mail"),
    ]);
    let token = |user| {
        let claims = json!({"sub": format!("ann {user}"), "aud": "mail", "channels": ["news"]});
        let key = EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
        jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap() + "\r\n"
    };
    let files = [key.serialize_pem(), (0..4).map(token).collect()].map(|text| file(&text));
    let [pem, tokens] = [0, 1].map(|index| files[index].path().display());
    let (claims, cookie) =
        (r#"--claims {"aud":"mail"}"#, "--cookie a={number};doorbell_token={token}");
    let runs = [
        (format!("--private-key {pem} {claims} --user load-{{number}}"), 0, "a private key"),
        (format!("{claims} {cookie}"), 0, "a cookie"),
        (format!("--tokens {tokens} --broadcast-channel news"), 0, "from a file"),
        (format!("--private-key {pem}"), 2, "(check --private-key, --key-id and --claims)"),
        (format!("--private-key {tokens}"), 2, "must be a private key in PEM"),
        (format!("--tokens {tokens}"), 2, "name one of theirs in --broadcast-channel"),
        (format!("--tokens {tokens} --broadcast-channel other"), 2, "(check --broadcast-channel)"),
        (
            format!("{claims} --namespace other --rate 0 --broadcasts 0"),
            2,
            "not in its user's channel",
        ),
        (format!("{claims} --header Origin:https://other.example"), 2, "status 403"),
    ];
    for (flags, code, words) in runs {
        let load = if flags.contains("--rate") { "" } else { "--rate 50 --broadcasts 1" };
        let line = format!(
            "--url ws://{}/notify --connections 4 --duration 200ms {load} {flags}",
            gateway.address
        );
        let counts = [("events.delivered", 10), ("broadcast.delivered", 4)];
        Loadgen::run(&line).expect(code, if code == 0 { &counts } else { &[] }).says(words);
    }
}

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn the_key_id_tells_a_gateway_which_of_a_set_of_keys_signed() {
    let generate = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let pems = ["old", "new"].map(|id| (id, generate().serialize_pem()));
    let keys = pems.each_ref().map(|(id, pem)| {
        let key = EncodingKey::from_ec_pem(pem.as_bytes()).unwrap();
        let mut key = Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap();
        key.common.key_id = Some(id.to_string());
        key
    });
    let url = serve_json(json!({"keys": keys}).to_string());
    let gateway = Server::gateway(&[("DOORBELL_CLIENT_TOKEN_JWKS_PUBLIC_ENDPOINT", &url)]);
    let new_key = file(&pems[1].1);
    let run = |id| {
        Loadgen::run(&format!(
            "--url ws://{}/notify --connections 4 --rate 50 --duration 200ms --private-key {} --key-id {id}",
            gateway.address,
            new_key.path().display()
        ))
    };
    run("new").expect(0, &[("events.delivered", 10)]);
    run("old").expect(2, &[]).says("--key-id");
}

/// The runs go side by side.
fn each_protocol(flags: &str, variables: &[(&str, &str)]) -> [Finished; 4] {
    let start = |protocol| {
        let variables = [variables, &[("DOORBELL_ENGINE_REDIS_PREFIX", protocol)]].concat();
        Loadgen::with_env(&format!("run {flags} --protocol {protocol}"), &variables)
    };
    ["notify", "sse", "centrifugo", "socketio"].map(start).map(Loadgen::finish)
}

fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}
