//! `doorbell.js` in a real browser. The steps are in `tests/js`, and start their own gateways.

use std::process::Command;

#[test]
#[ignore = "needs Node.js, Chromium and openssl; run scripts/test"]
fn client_connects_resumes_and_shares_in_chromium() {
    let output = Command::new("node")
        .arg("client.test.js")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/js"))
        .env("DOORBELL", env!("CARGO_BIN_EXE_doorbell"))
        .output()
        .expect("Node.js is installed");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}
