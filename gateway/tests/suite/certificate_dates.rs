//! A certificate that clients would refuse for its dates never replaces a good one.

use std::ops::Range;

use rustix::process::Signal;
use rustls::version::TLS13;

use crate::support::*;
use crate::tls::sign_in;
use crate::upgrade::Node;

#[test]
fn check_refuses_it() {
    let certificate = Certificate::new();
    let doorbell = certificate.gateway(json!({})).doorbell;
    doorbell.run("check --config config.json");
    for (years, cause) in OUT_OF_DATE {
        certificate.renew_for(years);
        assert_contains(&doorbell.fail("check --config config.json"), cause);
    }
}

#[test]
fn reload_keeps_the_good_one() {
    for (years, cause) in OUT_OF_DATE {
        let certificate = Certificate::new();
        let (gateway, client) = (certificate.gateway(json!({})), certificate.client(&TLS13));
        certificate.renew_for(years);
        gateway.process.signal(Signal::HUP);
        assert_contains(&gateway.process.wait_for_log("reload"), cause);
        assert_eq!(gateway.metric("doorbell_reload_failures_total"), 1.0);
        sign_in(&gateway, &client);
    }
}

#[test]
fn upgrade_keeps_the_good_one() {
    let certificate = Certificate::new();
    let (node, client) = (Node::with(certificate.settings(json!({}))), certificate.client(&TLS13));
    for (years, cause) in OUT_OF_DATE {
        certificate.renew_for(years);
        assert_contains(&node.fail_to_replace(), cause);
        sign_in(&node, &client);
    }
}

#[test]
fn fresh_start_logs_it_and_serves() {
    for (years, cause) in OUT_OF_DATE {
        let certificate = Certificate::new();
        certificate.renew_for(years);
        let gateway = certificate.gateway(json!({}));
        assert_contains(&gateway.process.stderr(), cause);
        assert_eq!(gateway.status("/ready"), 200);
    }
}

#[test]
fn metric_gives_the_expiry_of_the_one_in_use() {
    let metric = "doorbell_tls_certificate_expiry_timestamp_seconds";
    assert_contains(&Gateway::start().metrics(), &format!("{metric} 0\n"));

    let certificate = Certificate::new();
    certificate.renew_for(2000..2090);
    let gateway = certificate.gateway(json!({}));
    certificate.renew_for(2000..2100);
    assert_eq!(gateway.metric(metric), 3_786_912_000.0);
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_metric(metric, 4_102_444_800);
}

const OUT_OF_DATE: [(Range<i32>, &str); 2] = [
    (2000..2001, "expired on Jan  1 00:00:00 2001"),
    (2099..2100, "not valid until Jan  1 00:00:00 2099"),
];
