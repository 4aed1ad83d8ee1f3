//! The whole path in a real browser. The steps are in `tests/js`.

use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs nats-server, Node.js and Chromium; run scripts/test"]
fn inbox_shows_mail_published_on_nats() {
    let broker = Broker::running(BrokerKind::Nats);
    let demo = Demo::start(&format!("--bus {}", broker.url()));
    demo.gateway.wait_until_ready();
    let nats_port = broker.address.port().to_string();
    run("inbox.test.js", &[("SIGN_IN_LINK", &demo.link), ("NATS_PORT", &nats_port)]);
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn status_page_shows_and_does_all_that_it_offers() {
    let [gateway, successor, disabled, keyless] = [
        json!({"node.name": "<b>first</b>", "http_server.path_prefix": "/push"}),
        json!({"node.name": "second"}),
        json!({"http_api.disabled": true, "http_api.insecure": true}),
        json!({"http_api.key": null}),
    ]
    .map(Gateway::with);
    let port = |gateway: &Gateway| gateway.address.port().to_string();
    run(
        "status.test.js",
        &[
            ("GATEWAY_PORT", &port(&gateway)),
            ("SUCCESSOR_PORT", &port(&successor)),
            ("DISABLED_PORT", &port(&disabled)),
            ("KEYLESS_PORT", &port(&keyless)),
            ("API_KEY", API_KEY),
            ("SECRET", token::SECRET),
        ],
    );
}

fn run(file: &str, settings: &[(&str, &str)]) {
    let output = Command::new("node")
        .arg(file)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/js"))
        .envs(settings.iter().copied())
        .output()
        .expect("Node.js is installed");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}
