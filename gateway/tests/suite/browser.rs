//! The whole path in a real browser. The steps are in `tests/js`.

use crate::engine::cluster;
use crate::reports::Endpoint;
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
        json!({
            "node.name": "<b>first</b>",
            "http_server.path_prefix": "/push",
            "journal.size": 16 << 20,
            "channel.without_namespace": {"history_size": 5, "history_ttl": "1h"},
            // A poll waits this long, so the page finds it.
            "client.ping_interval": "1h",
        }),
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

#[test]
#[ignore = "needs nats-server, Node.js and Chromium; run scripts/test"]
fn frozen_tab_is_reported_and_its_story_is_on_the_other_nodes_page() {
    let (endpoint, broker) = (Endpoint::start(), Broker::running(BrokerKind::Nats));
    let nodes: [_; 2] = cluster(&endpoint.settings(json!({
        "bus.url": broker.url(),
        "journal.size": 1 << 20,
        "client.allowed_origins": ["http://127.0.0.1:*"],
        "client.subscribe_to_user_personal_channel.personal_channel_namespace": "quick",
    })));
    nodes.iter().for_each(|node| node.wait_for_metric("doorbell_report_nodes", 2));
    let printed = run(
        "frozen-tab.test.js",
        &[
            ("TAB_NODE", &nodes[0].url("")),
            ("OTHER_NODE", &nodes[1].url("")),
            ("API_KEY", API_KEY),
            ("SECRET", token::SECRET),
        ],
    );

    // The backend has been told the same as support.
    for (outcome, kind, reason) in [
        ("acknowledged", "delivered", Value::Null),
        ("unacknowledged", "undelivered", json!("unacknowledged")),
        ("offline", "undelivered", json!("offline")),
    ] {
        let (_, rest) = printed.split_once(&format!("the {outcome} event is ")).unwrap();
        let report = endpoint.report_of(&json!(rest.split_whitespace().next()));
        assert_eq!((&report["kind"], &report["reason"]), (&json!(kind), &reason));
    }
}

#[test]
#[ignore = "needs Node.js, Chromium and redis-server; run scripts/test"]
fn logout_at_a_real_identity_provider_ends_that_session_on_every_node() {
    let [bus, provider] = [Broker::running(BrokerKind::Redis), Broker::stopped(BrokerKind::Nats)];
    let issuer = format!("http://{}", provider.address);
    let issuers = json!([{"url": issuer, "audience": "webmail"}]);
    let nodes = crate::engine::cluster::<2>(
        &json!({"bus.url": bus.url(), "client.token.issuers": issuers}),
    );
    let addresses = format!("{} {}", nodes[0].address, nodes[1].address);
    run("oidc.test.js", &[("ISSUER", &issuer), ("NODES", &addresses), ("API_KEY", API_KEY)]);
}

#[test]
#[ignore = "needs Node.js, Chromium and openssl; run scripts/test"]
fn web_push_example_pushes_what_was_not_delivered() {
    run("web-push.test.js", &[("DOORBELL", BINARY)]);
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn chat_example_loses_nothing_in_silence() {
    run_chat("");
}

#[cfg(feature = "mongodb")]
#[test]
#[ignore = "needs mongod, Node.js and Chromium; run scripts/test"]
fn chat_example_on_mongodb_loses_nothing_across_a_restart() {
    let mongo = crate::consumers::mongo::Mongo::running();
    run_chat(&mongo.url());
}

#[test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
fn page_and_backend_of_the_readme_work_together() {
    let gateway = Gateway::start();
    let url = gateway.url("");
    run("readme.test.js", &[("GATEWAY", &url), ("API_KEY", API_KEY), ("SECRET", token::SECRET)]);
}

fn run_chat(mongodb_url: &str) {
    let port = Port::reserve();
    let port = port.address.port().to_string();
    run(
        "chat.test.js",
        &[("DOORBELL", BINARY), ("GATEWAY_PORT", &port), ("MONGODB_URL", mongodb_url)],
    );
}

/// Returns what the file has printed.
fn run(file: &str, settings: &[(&str, &str)]) -> String {
    script::run(script::node(file).envs(settings.iter().copied()))
}
