//! The gRPC API, called by a Python client that is generated from `proto/api.proto`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;
use crate::upgrade::{Node, assert_unbroken};

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn every_method_works() {
    let api = Api::start();
    let mut ann = api.gateway.connect("ann");
    let done = json!({"result": {}});
    assert_eq!(api.call("Subscribe", json!({"user": "ann", "channel": "mail:a"})), done);
    ann.expect("subscribe");

    let publish = json!({"channel": "mail:a", "data": bytes("[1]"), "tags": {"k": "v"}});
    let position = api.call("Publish", publish)["result"].take();
    assert_eq!(position["offset"], "1");
    assert_eq!(ann.expect("pub"), json!({"data": [1], "offset": 1, "tags": {"k": "v"}}));
    let history = api.call("History", json!({"channel": "mail:a", "limit": 5}));
    let stored = json!([{"data": bytes("[1]"), "offset": "1", "tags": {"k": "v"}}]);
    assert_eq!(history["result"]["publications"], stored);
    assert_eq!(history["result"]["epoch"], position["epoch"]);

    let broadcast =
        api.call("Broadcast", json!({"channels": ["#ann", "no:a"], "data": bytes("2")}));
    assert_eq!(broadcast["result"]["responses"][0], done);
    assert_eq!(broadcast["result"]["responses"][1]["error"]["code"], 102);
    assert_eq!(ann.data(), 2);

    let channel = json!({"channel": "mail:a"});
    let present = api.call("Presence", channel.clone())["result"]["presence"].take();
    assert_eq!(present[ann.connect["client"].as_str().unwrap()]["user"], "ann");
    let stats = api.call("PresenceStats", channel.clone());
    assert_eq!(stats["result"], json!({"num_clients": 1, "num_users": 1}));
    let channels = api.call("Channels", json!({"pattern": "mail:*"}));
    assert_eq!(channels["result"]["channels"], json!({"mail:a": {"num_clients": 1}}));
    assert_eq!(api.call("Info", json!({}))["result"]["nodes"][0]["num_clients"], 1);
    assert_eq!(api.call("HistoryRemove", channel), done);

    assert_eq!(api.call("Refresh", json!({"user": "ann"})), done);
    ann.expect("refresh");
    assert_eq!(api.call("Unsubscribe", json!({"user": "ann", "channel": "mail:a"})), done);
    ann.expect("unsubscribe");
    let disconnect = json!({"user": "ann", "disconnect": {"code": 4501, "reason": "bye"}});
    assert_eq!(api.call("Disconnect", disconnect), done);
    assert_eq!(ann.disconnect_code(), 4501);
}

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn a_batch_carries_on_past_errors_and_bytes_that_are_not_json() {
    let api = Api::start();
    let mut ann = api.gateway.connect("ann");
    let commands = json!([
        {"publish": {"channel": "#ann", "data": bytes("{")}},
        {"subscribe": {"user": "ann", "channel": "mail:a", "data": bytes("{")}},
        {},
        {"publish": {"channel": "#ann", "data": bytes("1")}},
    ]);
    let replies = api.call("Batch", json!({"commands": commands}))["replies"].take();
    assert_eq!([0, 1, 2].map(|index| &replies[index]["error"]["code"]), [107, 107, 104]);
    assert_eq!(replies[3], json!({"publish": {}}));
    assert_eq!(ann.data(), 1);
}

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn the_key_is_needed_and_errors_can_be_statuses() {
    let api = Api::start();
    let request = json!({"channel": "no:a", "data": bytes("1")});
    for (metadata, status) in [
        (&[][..], "UNAUTHENTICATED"),
        (&["authorization=apikey wrong"], "UNAUTHENTICATED"),
        (&[AUTHORIZATION, "x-centrifugo-error-mode=transport"], "NOT_FOUND"),
    ] {
        assert_eq!(api.call_with("Publish", &request, metadata), json!({"status": status}));
    }
    assert_eq!(api.call("Publish", request)["error"]["code"], 102);
}

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn limited_key_may_only_publish() {
    let api = Api::start();
    let (mut ann, key) = (api.gateway.connect("ann"), ["authorization=apikey store"]);
    let (publish, disconnect) =
        (json!({"channel": "#ann", "data": bytes("1")}), json!({"user": "ann"}));
    assert_eq!(api.call_with("Disconnect", &disconnect, &key)["status"], "PERMISSION_DENIED");
    let batch = json!({"commands": [{"disconnect": disconnect}, {"publish": publish}]});
    assert_eq!(api.call_with("Batch", &batch, &key)["replies"][0]["error"]["code"], 103);
    assert_eq!(api.call_with("Publish", &publish, &key), json!({"result": {}}));
    assert_eq!([ann.data(), ann.data()], [1, 1]);
}

#[test]
fn api_without_a_key_of_its_own_is_refused() {
    let doorbell = Doorbell::new()
        .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
        .env("DOORBELL_HTTP_API_KEY", API_KEY)
        .file("doorbell.toml", "grpc_api = {enabled = true, address = '127.0.0.1', port = 0}");
    for command in ["check", "serve -a 127.0.0.1 -p 0"] {
        assert_contains(&doorbell.fail(command), "needs grpc_api.key");
    }
}

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn insecure_api_needs_no_key() {
    let section = json!({"enabled": true, "address": "127.0.0.1", "port": 0, "insecure": true});
    let gateway = Gateway::with(json!({"grpc_api": section}));
    let address = gateway.process.wait_for_log("grpc_address=");
    let request = json!({"channel": "#ann", "data": bytes("1")});
    assert_eq!(Caller::start(&address, "Publish", &[]).call(&request), json!({"result": {}}));
    gateway.process.wait_for_log("grpc_api.insecure is set");
}

#[test]
#[ignore = "needs Python's grpcio-tools; run scripts/test"]
fn no_call_fails_across_upgrades_and_the_old_processes_end() {
    let node = Node::with(json!({"grpc_api": section()}));
    let mut ann = node.connect("ann");
    let address = node.process.wait_for_log("grpc_address=");
    let caller = Mutex::new(Caller::start(&address, "Publish", &[AUTHORIZATION]));
    let publish = |data: Value| {
        let request = json!({"channel": "#ann", "data": bytes(&data.to_string())});
        assert_eq!(caller.lock().unwrap().call(&request), json!({"result": {}}));
    };
    publish("connected".into());
    assert_eq!(ann.data(), "connected");
    assert_unbroken(&[&publish], || ann.data(), || (0..5).for_each(|_| node.replace()));
    node.wait_for_metric("doorbell_upgrade_draining_processes", 0);
}

struct Api {
    gateway: Gateway,
    address: String,
}

impl Api {
    fn start() -> Self {
        let gateway = Gateway::with(json!({
            "grpc_api": section(),
            "http_api.keys": [{"name": "mail", "key": "store", "methods": ["publish"]}],
            "channel.namespaces":
                [{"name": "mail", "presence": true, "history_size": 5, "history_ttl": "1h"}],
        }));
        Self { address: gateway.process.wait_for_log("grpc_address="), gateway }
    }

    fn call(&self, method: &str, request: Value) -> Value {
        self.call_with(method, &request, &[AUTHORIZATION])
    }

    fn call_with(&self, method: &str, request: &Value, metadata: &[&str]) -> Value {
        Caller::start(&self.address, method, metadata).call(request)
    }
}

/// A client that calls one method, and keeps its channel.
struct Caller(Child);

impl Caller {
    fn start(address: &str, method: &str, metadata: &[&str]) -> Self {
        let child = Command::new(script::PYTHON)
            .args(["../tests/grpc/call.py", address, method])
            .args(metadata)
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/proto"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self(child.expect("scripts/install-test-tools has run"))
    }

    fn call(&mut self, request: &Value) -> Value {
        writeln!(self.0.stdin.as_mut().unwrap(), "{request}").unwrap();
        let line = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next();
        line.expect("the client answers").unwrap().parse().unwrap()
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}

fn section() -> Value {
    json!({"enabled": true, "address": "127.0.0.1", "port": 0, "key": "secret"})
}

/// A `bytes` field, as Protobuf's JSON has it.
fn bytes(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

const AUTHORIZATION: &str = "authorization=apikey secret";
