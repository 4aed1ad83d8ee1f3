//! A subscriber that filters by tags gets only what matches.

use crate::support::*;
use crate::upgrade::Node;

#[test]
fn each_comparison_picks_its_events() {
    let gateway = Gateway::with(settings());
    let tags =
        [json!({"k": "5.0"}), json!({"k": "15"}), json!({"k": "Ab"}), json!({"k": ""}), json!({})];
    let not = |node| json!({"op": "not", "nodes": [node]});
    for (channel, (filter, expected)) in [
        (leaf("eq", "15"), &[1][..]),
        (leaf("neq", "15"), &[0, 2, 3, 4]),
        (leaf("sw", "5"), &[0]),
        (leaf("ew", "5"), &[1]),
        (leaf("ct", "5"), &[0, 1]),
        (leaf("ct", "ab"), &[]),
        (json!({"key": "k", "cmp": "in", "vals": ["z", "Ab", ""]}), &[2, 3, 4]),
        (json!({"key": "k", "cmp": "nin", "vals": ["Ab"]}), &[0, 1, 3, 4]),
        (leaf("ex", ""), &[0, 1, 2, 3]),
        (leaf("nex", ""), &[4]),
        (leaf("gt", "+5"), &[1]),
        (leaf("gte", "5"), &[0, 1]),
        (leaf("lt", "15"), &[0]),
        (leaf("lte", "1e3"), &[]),
        (json!({"op": "or", "nodes": [leaf("eq", "Ab"), not(leaf("ex", ""))]}), &[2, 4]),
        (json!({"op": "and", "nodes": [leaf("ct", "5"), not(leaf("gt", "9"))]}), &[0]),
    ]
    .into_iter()
    .enumerate()
    {
        let (mut ann, channel) = (Sdk::sign_in(&gateway, "ann"), channel.to_string());
        ann.call("subscribe", json!({"channel": channel, "tf": filter}));
        ann.subscribe("plain:end");
        for (n, tags) in tags.iter().enumerate() {
            gateway.api("publish", json!({"channel": channel, "data": n, "tags": tags}));
        }
        expected.iter().for_each(|&n| assert_eq!(ann.push()["pub"]["data"], n, "{filter}"));
        ann.assert_hears(&gateway, "plain:end");
    }
}

#[test]
fn a_burst_to_a_large_channel_is_filtered_for_each_member() {
    let gateway = Gateway::with(settings());
    let member = |n: u32| {
        let mut member = Sdk::sign_in(&gateway, "ann");
        member.call("subscribe", json!({"channel": "a", "tf": leaf("eq", &(n % 2).to_string())}));
        member
    };
    let members: Vec<_> = (0..12).map(member).collect();
    let publish = |n: u32| json!({"publish": {"channel": "a", "data": n, "tags": {"k": (n % 2).to_string()}}});
    gateway.api("batch", json!({"commands": (0..20).map(publish).collect::<Value>()}));
    for (index, mut member) in members.into_iter().enumerate() {
        (index % 2..20).step_by(2).for_each(|n| assert_eq!(member.push()["pub"]["data"], n));
    }
}

#[test]
fn recovery_is_decided_on_all_events_and_then_filtered() {
    let gateway = Gateway::with(settings());
    for (channel, wanted, since, expected) in [
        ("a", "x", 1, json!([true, [3]])),
        ("b", "z", 1, json!([true, []])),
        ("c", "x", 0, json!([false, []])),
        ("cache:a", "x", 0, json!([true, [3]])),
        ("cache:b", "z", 0, json!([false, []])),
    ] {
        let publish = |tag| {
            gateway.api("publish", json!({"channel": channel, "data": 0, "tags": {"k": tag}}))
        };
        let epoch = ["x", "y", "x", "y"].map(publish)[3]["result"]["epoch"].clone();
        let request = json!({"channel": channel, "tf": leaf("eq", wanted), "recover": true, "epoch": epoch, "offset": since});
        let result = Sdk::sign_in(&gateway, "ann").call("subscribe", request);
        let missed = result["publications"].as_array().into_iter().flatten();
        let offsets: Value = missed.map(|it| it["offset"].clone()).collect();
        assert_eq!(json!([result["recovered"] == true, offsets]), expected, "{channel}");
    }
}

#[test]
fn the_newest_match_is_found_behind_more_than_fits_in_a_reply() {
    let mut settings = settings();
    settings["channel.namespaces"][0]["history_size"] = 100.into();
    settings["limits.reply_bytes"] = (1 << 20).into();
    let gateway = Gateway::with(settings);
    for n in 1..=70 {
        let (data, tags) = ("a".repeat(20_000), json!({"k": n.to_string()}));
        gateway.api("publish", json!({"channel": "cache:a", "data": data, "tags": tags}));
    }
    let request = json!({"channel": "cache:a", "tf": leaf("lt", "3"), "recover": true});
    let result = Sdk::sign_in(&gateway, "ann").call("subscribe", request);
    assert_eq!(result["publications"][0]["offset"], 2);
}

#[test]
fn a_faulty_or_oversized_filter_is_refused_after_the_permission() {
    let gateway = Gateway::with(settings());
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let nested =
        |levels| (1..levels).fold(leaf("ex", ""), |node, _| json!({"op": "not", "nodes": [node]}));
    let wide = |leaves| json!({"op": "or", "nodes": vec![leaf("ex", ""); leaves]});
    let list = json!({"key": "k", "cmp": "in", "vals": (0..3000).map(|n| n.to_string()).collect::<Value>()});
    for (channel, filter, code) in [
        ("$private", json!({}), 103),
        ("plain:a", leaf("ex", ""), 107),
        ("a", json!({}), 107),
        ("a", leaf("eq", ""), 107),
        ("a", leaf("ex", "1"), 107),
        ("a", json!({"op": "not", "nodes": []}), 107),
        ("a", nested(17), 107),
        ("a", wide(128), 107),
        ("a", nested(16), 0),
        ("b", wide(127), 0),
        ("c", list.clone(), 0),
        ("d", list.clone(), 106),
    ] {
        assert_eq!(
            ann.code("subscribe", json!({"channel": channel, "tf": filter})),
            code,
            "{filter:.200}"
        );
    }
    ann.call("unsubscribe", json!({"channel": "c"}));
    ann.call("subscribe", json!({"channel": "d", "tf": list}));
    ann.subscribe("c");
    ann.assert_hears(&gateway, "c");
}

#[test]
fn a_filter_holds_through_an_upgrade() {
    let node = Node::with(settings());
    let mut ann = Sdk::sign_in(&node, "ann");
    let listed = json!({"key": "k", "cmp": "nin", "vals": ["x", "y"]});
    let filter = json!({"op": "and", "nodes": [listed, leaf("neq", "z")]});
    ann.call("subscribe", json!({"channel": "a", "tf": filter}));
    node.replace();
    for tag in ["y", "z"] {
        node.api("publish", json!({"channel": "a", "data": 0, "tags": {"k": tag}}));
    }
    ann.assert_hears(&node, "a");
}

fn leaf(cmp: &str, val: &str) -> Value {
    json!({"key": "k", "cmp": cmp, "val": val})
}

fn settings() -> Value {
    let stream = json!({
        "allow_subscribe_for_client": true,
        "allow_tags_filter": true,
        "history_size": 3,
        "history_ttl": "1h",
        "force_recovery": true,
    });
    let mut cache = stream.clone();
    (cache["name"], cache["force_recovery_mode"]) = ("cache".into(), "cache".into());
    let plain = json!({"name": "plain", "allow_subscribe_for_client": true});
    json!({"channel.without_namespace": stream, "channel.namespaces": [cache, plain]})
}
