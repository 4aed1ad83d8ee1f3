//! The calls to the endpoint, and the bound on what waits for it.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

#[test]
fn batch_is_signed_and_sent_again_until_it_is_taken() {
    let backend = Backend::start();
    let settings = json!({"reports.endpoint": backend.url("/reports"), "reports.kinds": null});
    let gateway = Gateway::with(Endpoint::start().settings(settings));
    let mut ann = gateway.connect("ann");
    publish(&gateway, "#ann");
    acknowledge(&mut ann);
    let id = publish(&gateway, "quick:a");

    let first = backend.expect("/reports");
    assert_eq!(
        first.body["reports"].as_array().unwrap().len(),
        1,
        "only undelivered is the default"
    );
    assert_eq!(first.body["reports"][0]["event"], id);
    let header = |name| first.header(name).unwrap().to_owned();
    let signed = [
        format!("{}.{}.", header("webhook-id"), header("webhook-timestamp")).as_bytes(),
        &first.bytes,
    ]
    .concat();
    let key =
        hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(&KEY["whsec_".len()..]).unwrap());
    assert_eq!(
        header("webhook-signature"),
        format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&key, &signed)))
    );

    let body = first.body.clone();
    first.respond(500, "");
    drop(backend.expect("/reports"));
    backend.expect("/reports").respond_with_headers(302, &["Location: /elsewhere"]);
    let fourth = backend.expect("/reports");
    assert_eq!(fourth.body, body);
    fourth.respond(413, "");
    let bare = backend.expect("/reports");
    assert_eq!(
        (&bare.body["reports"][0]["event"], bare.body["reports"][0].get("data")),
        (&id, None)
    );
    bare.respond(200, "");
    gateway.wait_for_metric("doorbell_reports_sent_total", 1);
    assert_eq!(gateway.metric("doorbell_report_failures_total"), 4.0);
    gateway.wait_for_metric("doorbell_report_bytes", 0);
}

#[test]
fn data_that_a_backends_parser_may_refuse_goes_in_base64() {
    let endpoint = Endpoint::start();
    let gateway = Gateway::with(endpoint.settings(json!({})));
    let report = |data: &str| {
        let request = http().post(gateway.url("/api/publish")).header("X-API-Key", API_KEY);
        let body = format!(r#"{{"channel":"quick:a","data":{data}}}"#);
        let reply: Value = request.body(body).send().unwrap().json().unwrap();
        endpoint.report_of(&reply["result"]["id"])
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(report(&nested(60))["data"].to_string(), nested(60));
    for data in [&nested(61), &nested(2000), r#""\ud800""#, "1e999"] {
        assert_eq!(report(data)["b64data"], BASE64_STANDARD.encode(data));
    }
}

#[test]
fn publishers_are_refused_at_the_bound_and_all_that_was_taken_is_reported() {
    let endpoint = Endpoint::start();
    endpoint.set_down(true);
    let gateway = Gateway::with(endpoint.settings(json!({"limits.report_bytes": 10_000})));
    let try_publish = || gateway.api("publish", json!({"channel": "quick:a", "data": 1}));
    let replies = std::iter::repeat_with(try_publish).take(1000);
    let ids: Vec<_> = replies.map_while(|reply| reply.pointer("/result/id").cloned()).collect();
    assert!((10..100).contains(&ids.len()), "{}", ids.len());
    let error = try_publish()["error"].take();
    assert_eq!((&error["code"], &error["temporary"]), (&json!(100), &json!(true)));
    assert_contains(&error["cause"].to_string(), "limits.report_bytes");
    gateway.publish("plain:a", 1);

    endpoint.set_down(false);
    gateway.wait_for_metric("doorbell_reports_sent_total", ids.len() as u32);
    gateway.wait_for_metric("doorbell_report_bytes", 0);
    endpoint
        .assert_reports(&gateway, &ids.iter().map(|id| (id, "undelivered")).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn reports_that_a_bus_brings_beyond_the_bound_are_counted_to_the_backend() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Redis));
    endpoint.set_down(true);
    let gateway = Gateway::with(
        endpoint.settings(json!({"limits.report_bytes": 10_000, "bus.url": broker.url()})),
    );
    gateway.wait_until_ready();
    broker.send("doorbell.publish", r#"{"channel":"quick:a","data":1}"#.repeat(100));
    gateway.wait_for_metric("doorbell_published_total", 100);
    let dropped = gateway.metric("doorbell_reports_dropped_total") as u64;
    assert!((1..100).contains(&dropped), "{dropped}");
    endpoint.set_down(false);
    eventually("each is reported or counted", || {
        endpoint.taken().iter().map(|report| report["count"].as_u64().unwrap_or(1)).sum::<u64>()
            == 100
    });
}

#[test]
fn endpoint_needs_a_key_that_the_specification_allows() {
    for key in ["", "whsec_c2hvcnQ=", "not base64, and long enough to be a key"] {
        let doorbell = Doorbell::new()
            .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
            .env("DOORBELL_REPORTS_ENDPOINT", "http://127.0.0.1/reports")
            .env("DOORBELL_REPORTS_KEY", key);
        assert_contains(&doorbell.fail("check"), "reports.key must be whsec_");
    }
}
