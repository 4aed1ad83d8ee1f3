//! The whole path in a real browser. The steps are in `tests/js`.

use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs nats-server, Node.js and Chromium; run scripts/test"]
fn inbox_shows_mail_published_on_nats() {
    let broker = Broker::running(BrokerKind::Nats);
    let demo = Demo::start(&format!("--bus {}", broker.url()));
    demo.gateway.wait_until_ready();

    let output = Command::new("node")
        .arg("inbox.test.js")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/js"))
        .env("SIGN_IN_LINK", &demo.link)
        .env("NATS_PORT", broker.address.port().to_string())
        .output()
        .expect("Node.js is installed");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}
