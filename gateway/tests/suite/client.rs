//! `doorbell.js` in a real browser. The steps are in `tests/js`, and start their own gateways.

use crate::support::{BINARY, script};

#[test]
#[ignore = "needs Node.js, Chromium and openssl; run scripts/test"]
fn client_connects_resumes_and_shares_in_chromium() {
    run("client.test.js");
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn listener_hears_one_user_for_life() {
    run("client-identity.test.js");
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn listener_stops_only_for_a_verdict() {
    run("client-verdicts.test.js");
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn listener_acknowledges_what_the_page_has_handled() {
    run("client-receipts.test.js");
}

fn run(file: &str) {
    script::run(script::node(file).env("DOORBELL", BINARY));
}
