//! Webhooks over gRPC, answered by a Python server that is generated from `proto/proxy.proto`.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use doorbell_core::clock::unix_seconds;

use crate::support::*;

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn each_webhook_is_asked_and_obeyed() {
    let backend = GrpcBackend::start(
        None,
        json!({
            "Connect": {"result": {"user": "ann", "meta": bytes("[0]"), "subs": {"own": {"data": bytes("1")}}}},
            "Subscribe": {"result": {"b64data": bytes("2")}},
            "Publish": {"result": {"data": bytes("3"), "tags": {"k": "v"}}},
            "RPC": {"error": {"code": 1001, "message": "later", "temporary": true}},
        }),
    );
    let gateway = backend.gateway(json!({
        "http_headers": ["Cookie"],
        "include_connection_meta": true,
        "grpc": {"static_metadata": {"X-App": "bell"}, "credentials_key": "key", "credentials_value": "k", "compression": true},
    }));
    let mut ann =
        Sdk::over(gateway.upgrade("/connection/websocket").header("Cookie", "a=b").open());
    assert_eq!(ann.call("connect", json!({"name": "js"}))["subs"], json!({"own": {"data": 1}}));
    assert_eq!(ann.subscribe("a"), json!({"data": 2}));
    let error = json!({"code": 1001, "message": "later", "temporary": true});
    assert_eq!(ann.send("rpc", json!({"method": "m", "data": [4]})).result("error"), error);
    ann.send("publish", json!({"channel": "a", "data": 0}));
    let pushed =
        [ann.message(), ann.message()].into_iter().find(|it| it["push"].is_object()).unwrap();
    assert_eq!(
        [&pushed["push"]["pub"]["data"], &pushed["push"]["pub"]["tags"]],
        [&json!(3), &json!({"k": "v"})]
    );

    let lines = backend.lines();
    let [method, request, metadata, seconds] = &lines[3].as_array().unwrap()[..] else { panic!() };
    let expected = json!({
        "client": lines[1][1]["client"], "transport": "websocket", "protocol": "json", "encoding": "json",
        "user": "ann", "method": "m", "data": bytes("[4]"), "meta": bytes("[0]"),
    });
    assert_eq!((method, request, seconds), (&json!("RPC"), &expected, &json!(60.0)));
    assert_eq!(["cookie", "x-app", "key"].map(|name| &metadata[name]), ["a=b", "bell", "k"]);
}

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn a_status_is_a_failure_but_a_refusal_ends_a_grant() {
    let backend = GrpcBackend::start(
        None,
        json!({"RPC": "INTERNAL", "Refresh": "UNAUTHENTICATED", "Subscribe": {"disconnect": {"code": 1000}}}),
    );
    let gateway = backend.gateway(json!({}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    assert_eq!(ann.code("rpc", json!({})), 100);
    gateway.process.wait_for_log("the status is Internal: as scripted");
    assert_eq!(ann.code("subscribe", json!({"channel": "a"})), 100);
    gateway.process.wait_for_log("1000 is not a disconnect code");
    let mut bob = Sdk::with_claims(&gateway, json!({"sub": "bob", "exp": unix_seconds() + 3}));
    assert_eq!(bob.close_code(), 3005);
    drop(backend);
    assert_eq!(ann.code("rpc", json!({})), 100);
}

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn tls_verifies_the_backend_and_shows_our_certificate() {
    let (right, wrong) = (Certificate::new(), Certificate::new());
    let backend = GrpcBackend::start(Some(&right), json!({"RPC": {}}));
    for (mut tls, has_certificate, code) in [
        (json!({"server_ca_pem": right.path()}), true, 0),
        (json!({"server_ca_pem": right.path()}), false, 100),
        (json!({"server_ca_pem": wrong.path()}), true, 100),
        (json!({"server_ca_pem": right.path(), "server_name": "other.test"}), true, 100),
        (json!({"insecure_skip_verify": true}), true, 0),
    ] {
        tls["enabled"] = true.into();
        if has_certificate {
            (tls["cert_pem"], tls["key_pem"]) = (json!(right.path()), json!(right.key_path()));
        }
        let gateway = backend.gateway(json!({"grpc": {"tls": tls}}));
        assert_eq!(Sdk::sign_in(&gateway, "ann").code("rpc", json!({})), code, "{tls}");
    }
}

struct GrpcBackend(Process);

impl GrpcBackend {
    fn start(certificate: Option<&Certificate>, answers: Value) -> Self {
        let mut command = Command::new(script::PYTHON);
        command.args(["../tests/grpc/backend.py", &answers.to_string()]);
        command.args(certificate.iter().flat_map(|it| [it.path(), it.key_path()]));
        Self(Process::spawn(command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/proto"))))
    }

    /// Its port, and then its calls.
    fn lines(&self) -> Vec<Value> {
        self.0.stdout().lines().map(|line| line.parse().unwrap()).collect()
    }

    /// A gateway whose every webhook is `hook`, on this backend.
    fn gateway(&self, mut hook: Value) -> Gateway {
        let port = wait_for("the backend's port", || self.lines().into_iter().next());
        (hook["endpoint"], hook["timeout"]) =
            (format!("grpc://127.0.0.1:{port}").into(), "60s".into());
        let mut enabled = hook.clone();
        enabled["enabled"] = true.into();
        Gateway::with(json!({
            "client.proxy": {"connect": enabled, "refresh": enabled},
            "channel.proxy": {"subscribe": hook, "publish": hook},
            "channel.without_namespace": {"subscribe_proxy_enabled": true, "publish_proxy_enabled": true},
            "rpc": {"proxy": hook, "without_namespace": {"proxy_enabled": true}},
        }))
    }
}

/// A `bytes` field, as Protobuf's JSON has it.
fn bytes(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
