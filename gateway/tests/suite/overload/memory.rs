//! Whatever peers ask for, the process's resident memory stays within its limits.

use super::greed::{self, churn, hoarder, pinger, pipeliner, tab};
use super::{closed, gateway, refused};
use crate::engine::{engine_at, store};
use crate::support::*;

crate::on_both_brokers!(large_history_is_read_whole_and_in_parts_from_a_broker);

#[test]
fn strangers_requests_count_as_they_are_once_parsed() {
    let node = Watched::start(json!({"limits.stranger_bytes": 8 * MIB}));
    let _strangers: Vec<_> = (0..200).map(|_| hoarder(&node.gateway, 3000)).collect();
    node.gateway.wait_for_metric("doorbell_opened_total", 201);
    assert!(node.gateway.metric(&closed("too_many_requests")) > 150.0);
    // An ordinary stranger still has room to become a client.
    let mut newcomer = node.gateway.upgrade("/notify?auth=message&since=a:1").open();
    newcomer.send_token(&token::of("bob"));
    newcomer.connected();
    node.assert_within(8);
}

#[test]
fn stranger_that_piles_up_pongs_is_dropped() {
    let node =
        Watched::start(json!({"limits.message_rate": 100_000, "limits.socket_send_buffer": 4096}));
    let _strangers: Vec<_> = (0..10).map(|_| pinger(&node.gateway, 20_000)).collect();
    node.gateway.wait_for_metric(&closed("slow"), 10);
    node.assert_within(0);
}

#[test]
fn pipelined_request_waits_until_the_last_response_is_taken() {
    let node = Watched::start(json!({}));
    let mut callers: Vec<_> = (0..50).map(|_| pipeliner(&node.gateway, 100)).collect();
    let script = callers[0].response().body;
    for _ in 1..100 {
        assert_eq!(callers[0].response().body, script);
    }
    let unsent = node.gateway.metric("doorbell_output_unsent_bytes");
    assert!(unsent < 50.0 * 2.1 * script.len() as f64, "{unsent}");
    node.assert_within(0);
}

#[test]
fn signing_in_with_channels_leaves_no_holes_in_the_heap() {
    let gateway = Gateway::with(json!({"runtime.reactors": 1, "client.ping_interval": "10m"}));
    let mut clients = Vec::new();
    let mut grow_to = |count| {
        let token =
            |user: usize| token::with(json!({"sub": user.to_string(), "channels": ["a", "b"]}));
        clients.extend((clients.len()..count).map(|user| gateway.open(&token(user)).connected()));
        gateway.process.resident_bytes()
    };
    let (before, after) = (grow_to(200), grow_to(200 + 1000));
    let each = (after - before) / 1000;
    assert!(each < 1000, "{each} bytes");
}

#[test]
fn address_limit_covers_plain_http() {
    let gateway = gateway(json!({"limits.address_connection_limit": 3}));
    let ask = |_| {
        let mut caller = Raw::connect_from(2, gateway.address);
        let response = caller.send(raw::get("/doorbell.js", "")).response();
        (response.header("connection").is_none(), caller)
    };
    let callers: Vec<_> = (0..5).map(ask).collect();
    assert_eq!(callers.iter().filter(|(is_kept, _)| *is_kept).count(), 3);

    let _silent: Vec<_> = (0..100).map(|_| Raw::connect_from(3, gateway.address)).collect();
    gateway.wait_for_metric(&refused("address_limit"), 100 - 3 - 32);
    gateway.connect("ann");
}

#[test]
fn joins_cost_their_sender_by_the_size_of_the_room() {
    let node = Watched::start(json!({}));
    let claims = json!({"sub": "member", "channels": ["room:a"]});
    let _members: Vec<_> =
        (0..320).map(|_| node.gateway.open(&token::with(claims.clone())).connected()).collect();
    let mut greedy = tab(&node.gateway, "eve", &churn("room:a"));
    greedy.send(greed::message(&churn("room:a")));
    // Two such messages are within the rate of plain commands, but one is ten seconds' worth here.
    eventually("it has waited", || node.gateway.metric("doorbell_clients_throttled_total") >= 2.0);
    node.assert_within(64);
}

#[test]
fn users_tabs_share_one_rate_of_commands() {
    // No tab is near its own rate.
    let node = Watched::start(json!({"limits.message_rate": 100, "limits.user_message_rate": 100}));
    let commands = vec![json!({"id": 2, "unsubscribe": {"channel": "a"}}); 50];
    let mut tabs: Vec<_> = (0..8).map(|_| tab(&node.gateway, "eve", &commands)).collect();
    eventually("some wait", || node.gateway.metric("doorbell_clients_throttled_total") > 0.0);
    assert_eq!(Sdk::sign_in(&node.gateway, "bob").subscribe("a"), json!({}));
    for tab in &mut tabs {
        let replies = std::iter::repeat_with(|| tab.frame().1).filter(|reply| reply != b"{}");
        assert_eq!(
            replies.skip(1).take(50).filter(|reply| reply.starts_with(b"{\"id\":2")).count(),
            50
        );
    }
}

#[test]
fn new_connection_is_no_way_round_a_users_debt() {
    let node = Watched::start(json!({"limits.message_rate": 100, "limits.user_message_rate": 100}));
    let mut first = vec![json!({"id": 1, "connect": {"token": token::of("eve")}})];
    first.extend(vec![json!({"id": 2, "unsubscribe": {"channel": "a"}}); 1000]);
    let mut greedy = node.gateway.upgrade("/connection/websocket").open();
    greedy.send(Vec::from_iter(first.iter().map(Value::to_string)).join("\n"));
    assert_contains(&greedy.text(), "connect");
    drop(greedy);
    assert_eq!(
        Sdk::open(&node.gateway).send("connect", json!({"token": token::of("eve")})).close_code(),
        3013
    );
    Sdk::sign_in(&node.gateway, "bob");
}

#[test]
fn ingest_is_served_while_strangers_hold_all_that_they_may() {
    let entry = json!({"name": "mail", "key": "the-key", "channel": "#ann"});
    let gateway = Gateway::with(json!({"limits.stranger_bytes": 1, "ingest": [entry]}));
    let mut ann = gateway.connect("ann");
    let event = json!({"text": "x".repeat(100_000)});
    let response =
        http().post(gateway.url("/ingest/mail")).bearer_auth("the-key").json(&event).send();
    assert!(response.unwrap().status().is_success());
    assert_eq!(ann.data(), event);
}

#[test]
fn large_histories_wait_for_room() {
    let node = Watched::start(json!({"limits.reply_bytes": 32 * MIB}));
    fill(&node.gateway, 100, 60_000);
    let history = [json!({"id": 2, "history": {"channel": "kept:a", "limit": 100}})];
    let tabs: Vec<_> =
        (0..60).map(|number| tab(&node.gateway, &format!("eve{number}"), &history)).collect();
    eventually("some are answered", || node.gateway.metric("doorbell_output_unsent_bytes") > 5e6);
    let mut bob = Sdk::sign_in(&node.gateway, "bob");
    let read =
        |bob: &mut Sdk, limit| bob.call("history", json!({"channel": "kept:a", "limit": limit}));
    assert_eq!(read(&mut bob, 2)["publications"].as_array().unwrap().len(), 2);
    // Those that do not read have to make way.
    eventually("a large one is answered", || {
        bob.send("history", json!({"channel": "kept:a", "limit": 100}));
        bob.message().get("history").is_some()
    });
    assert!(node.gateway.metric(&closed("slow")) > 0.0);
    drop(tabs);
    node.gateway.wait_for_metric("doorbell_reply_bytes", 0);
    assert_eq!(read(&mut bob, 100)["publications"].as_array().unwrap().len(), 100);
    node.assert_within(32 + 6);
}

fn large_history_is_read_whole_and_in_parts_from_a_broker(kind: BrokerKind) {
    let broker = store(kind);
    let gateway = Watched::start(engine_at(kind, broker.address)).gateway;
    fill(&gateway, 40, 30_000);
    let offsets = |request: Value| {
        let mut request = request;
        request["channel"] = "kept:a".into();
        let result = gateway.api("history", request)["result"].take();
        let publications = result["publications"].as_array().unwrap().iter();
        publications.map(|found| found["offset"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(offsets(json!({"limit": -1})), Vec::from_iter(1..=40));
    assert_eq!(offsets(json!({"limit": 2})), [1, 2]);
    assert_eq!(offsets(json!({"limit": 5, "since": {"offset": 10}})), [11, 12, 13, 14, 15]);
    assert_eq!(offsets(json!({"limit": 3, "since": {"offset": 10}, "reverse": true})), [9, 8, 7]);
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn replay_that_will_be_refused_is_not_fetched() {
    let broker = store(BrokerKind::Redis);
    let gateway = Watched::start(engine_at(BrokerKind::Redis, broker.address)).gateway;
    fill(&gateway, 100, 30_000);
    let sent = || {
        let info = broker.redis_cli("info stats");
        let count = info.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
        count.unwrap().trim().parse::<u64>().unwrap()
    };
    let before = sent();
    for _ in 0..10 {
        let request = json!({"channel": "kept:a", "recover": true, "epoch": "other", "offset": 0});
        let result = Sdk::sign_in(&gateway, "ann").call("subscribe", request);
        assert_eq!((&result["offset"], result.get("recovered")), (&json!(100), None));
    }
    assert!(sent() - before < MIB);
}

#[test]
fn full_history_forgets_the_channels_that_have_been_quiet_longest() {
    let node = Watched::start(json!({"limits.history_bytes": MIB}));
    let name = |number| format!("kept:{number}");
    (0..60).for_each(|number| node.gateway.publish(&name(number), "x".repeat(60_000)));
    let is_kept = |&number: &u32| {
        let page = node.gateway.api("history", json!({"channel": name(number), "limit": 0}));
        page["result"]["offset"] == 1
    };
    let kept: Vec<_> = (0..60).filter(is_kept).collect();
    assert_eq!(kept, (43..60).collect::<Vec<_>>());
}

#[test]
fn one_api_call_takes_a_bounded_share() {
    let node = Watched::start(
        json!({"limits.history_bytes": 16 * MIB, "limits.pending_event_bytes": 8 * MIB}),
    );
    let gateway = &node.gateway;
    assert!(gateway.api("broadcast", tagged_broadcast(600)).get("result").is_some());

    fill(gateway, 20, 60_000);
    let replies = gateway.api("batch", histories(500))["replies"].take();
    assert_eq!(replies[0]["history"]["publications"].as_array().unwrap().len(), 20);
    assert_eq!(replies[499]["error"]["code"], 106);

    let empty = ["{}"; 1000].join(",");
    for (path, body) in [
        ("/api/batch", format!("{{\"commands\":[{}]}}", [&empty[..]; 2000].join(","))),
        ("/api", "{}".repeat(2_000_000)),
    ] {
        assert_contains(&gateway.post(path, body).text().unwrap(), "over 200000 commands");
    }
    node.assert_within(16 + 8 + 128);
}

#[test]
fn mixed_greed_stays_within_small_limits_and_a_good_client_is_served_throughout() {
    let limits = [
        ("stranger", 4),
        ("partial_input", 8),
        ("reply", 16),
        ("unsent", 16),
        ("history", 8),
        ("pending_event", 4),
    ];
    let settings =
        limits.iter().map(|(name, mib)| (format!("limits.{name}_bytes"), json!(mib * MIB)));
    let mut node = Watched::start(settings.collect());
    let history = vec![json!({"id": 2, "history": {"channel": "kept:a", "limit": 30}}); 20];
    let (mut random, mut peers) = (fastrand::Rng::with_seed(1), Vec::new());
    for step in 0..400 {
        let (gateway, user) = (&node.gateway, format!("eve{}", random.u8(..20)));
        match random.u8(..20) {
            _ if step % 100 == 0 => fill(gateway, 30, 60_000),
            0..6 => peers.push(hoarder(gateway, random.usize(..3000))),
            6..8 => peers.push(pinger(gateway, random.usize(..5000))),
            8..11 => peers.push(pipeliner(gateway, random.usize(..200))),
            11..15 => peers.push(tab(gateway, &user, &history)),
            15..17 => peers.push(tab(gateway, &user, &churn("room:a"))),
            17 => {
                _ = gateway
                    .post("/api/broadcast", tagged_broadcast(random.usize(1..150)).to_string())
            }
            18 => {
                _ = gateway
                    .post("/api/batch", json!({"commands": vec![json!({}); 10_000]}).to_string())
            }
            _ if peers.is_empty() => {}
            _ => drop(peers.swap_remove(random.usize(..peers.len()))),
        }
        node.gateway.assert_reaches("#ann", &mut node.ann);
    }
    assert!(node.gateway.metric(&closed("too_many_requests")) > 0.0, "the limits were reached");
    node.gateway.connect("newcomer");
    node.assert_within(limits.iter().map(|(_, mib)| mib).sum());
}

/// A gateway with a well-behaved client, and its memory before anything was asked of it.
struct Watched {
    gateway: Gateway,
    ann: Client,
    idle_bytes: u64,
}

impl Watched {
    fn start(mut settings: Value) -> Self {
        settings["client.stale_close_delay"] = "60s".into();
        settings["channel.without_namespace.allow_subscribe_for_client"] = true.into();
        settings["channel.namespaces"] = json!([
            {"name": "room", "allow_subscribe_for_client": true, "join_leave": true, "force_push_join_leave": true},
            {
                "name": "kept", "history_size": 200, "history_ttl": "1h", "force_recovery": true,
                "allow_subscribe_for_client": true, "allow_history_for_client": true,
            },
        ]);
        let gateway = gateway(settings);
        gateway.wait_until_ready();
        let ann = gateway.connect("ann");
        Self { idle_bytes: gateway.process.peak_resident_bytes(), gateway, ann }
    }

    /// Asserts that the client is served, and that memory never grew by over `mib` and some slack.
    #[track_caller]
    fn assert_within(mut self, mib: u64) {
        self.gateway.assert_reaches("#ann", &mut self.ann);
        let grown = (self.gateway.process.peak_resident_bytes() - self.idle_bytes) / MIB;
        println!("it grew by {grown} MiB, and its limits come to {mib}");
        assert!(grown <= mib + SLACK_MIB);
    }
}

fn fill(gateway: &Gateway, events: usize, bytes: usize) {
    (0..events).for_each(|_| gateway.publish("kept:a", "x".repeat(bytes)));
}

/// With `count` channels, and ten times as many tags.
fn tagged_broadcast(count: usize) -> Value {
    let channels: Vec<_> = (0..count).map(|number| format!("kept:{number}")).collect();
    let tags: Value = (0..10 * count).map(|number| (number.to_string(), json!("x"))).collect();
    json!({"channels": channels, "tags": tags, "data": 1})
}

fn histories(count: usize) -> Value {
    json!({"commands": vec![json!({"history": {"channel": "kept:a", "limit": -1}}); count]})
}

const MIB: u64 = 1 << 20;
/// For the program's own pages as they are first used, and what the allocator keeps.
const SLACK_MIB: u64 = 24;
