//! Centrifugo's own SDKs, unchanged. The steps are in `tests/js` and
//! `tests/python`.

use std::process::Command;

use crate::support::script::{node, python, run};
use crate::support::*;

#[test]
#[ignore = "needs Node.js; run scripts/test"]
fn centrifuge_js_in_json_over_websocket() {
    run_with_gateway(node("sdk.test.js").env("TRANSPORT", "websocket").env("ENCODING", "json"));
}

#[test]
#[ignore = "needs Node.js; run scripts/test"]
fn centrifuge_js_in_protobuf_over_websocket() {
    run_with_gateway(node("sdk.test.js").env("TRANSPORT", "websocket").env("ENCODING", "protobuf"));
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn centrifuge_js_in_chromium() {
    run_with_gateway(node("sdk-browser.test.js").env("TRANSPORT", "websocket"));
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn centrifuge_js_in_chromium_over_sse() {
    run_with_gateway(node("sdk-browser.test.js").env("TRANSPORT", "sse"));
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn centrifuge_js_in_chromium_over_http_stream() {
    run_with_gateway(node("sdk-browser.test.js").env("TRANSPORT", "http_stream"));
}

#[test]
#[ignore = "needs Node.js; run scripts/test"]
fn centrifuge_js_in_protobuf_over_http_stream() {
    run_with_gateway(
        node("sdk.test.js").env("TRANSPORT", "http_stream").env("ENCODING", "protobuf"),
    );
}

#[test]
#[ignore = "needs Node.js and Python; run scripts/test"]
fn centrifuge_python_in_json() {
    run_with_gateway(python("test_centrifuge").env("ENCODING", "json"));
}

#[test]
#[ignore = "needs Node.js and Python; run scripts/test"]
fn centrifuge_python_in_protobuf() {
    run_with_gateway(python("test_centrifuge").env("ENCODING", "protobuf"));
}

#[test]
#[ignore = "needs Node.js and Python; run scripts/test"]
fn cent_calls_every_method() {
    run_with_gateway(python("test_cent").env("ENCODING", "json"));
}

/// Runs a script beside a gateway that has every feature on, and a backend for its RPCs.
fn run_with_gateway(script: &mut Command) {
    let backend = Process::spawn(&mut node("rpc-backend.js"));
    let gateway = Gateway::with(json!({
        "client.allowed_origins": ["http://127.0.0.1:*"],
        "sse.enabled": true,
        "http_stream.enabled": true,
        "channel.namespaces": [{
            "name": "room",
            "presence": true,
            "join_leave": true,
            "force_push_join_leave": true,
            "history_size": 5,
            "history_ttl": "300s",
            "force_recovery": true,
            "allow_subscribe_for_client": true,
            "allow_publish_for_subscriber": true,
            "allow_presence_for_subscriber": true,
            "allow_history_for_subscriber": true,
        }, {
            "name": "quotes",
            "history_size": 9,
            "history_ttl": "300s",
            "force_recovery": true,
            "allow_subscribe_for_client": true,
            "publish_proxy_enabled": true,
            "allow_tags_filter": true,
            "allowed_delta_types": ["fossil"],
            "delta_publish": true,
        }],
        "channel.proxy.publish": {"endpoint": printed_url(&backend), "timeout": "5s"},
        "rpc.proxy.endpoint": printed_url(&backend),
        "rpc.proxy.timeout": "5s",
        "rpc.without_namespace.proxy_enabled": true,
    }));
    run(script
        .env("GATEWAY_PORT", gateway.address.port().to_string())
        .env("SECRET", token::SECRET)
        .env("API_KEY", API_KEY));
}

pub fn printed_url(server: &Process) -> String {
    wait_for("the server's address", || {
        let stdout = server.stdout();
        let (line, _) = stdout.split_once('\n')?;
        line.split(' ').find(|word| word.starts_with("http://")).map(str::to_owned)
    })
}
