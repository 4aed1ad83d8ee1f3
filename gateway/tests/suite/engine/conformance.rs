//! What every engine does alike. Each case gets two nodes, which on the memory engine are one.

use std::thread;

use super::*;

macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        pub fn run_all(one: &Gateway, other: &Gateway) {
            $($case(one, other);)+
        }

        mod memory {$(
            #[test]
            fn $case() {
                let node = super::node(&super::json!({}));
                super::$case(&node, &node);
            }
        )+}

        mod shared {
            use super::*;

            $(fn $case(kind: BrokerKind) {
                let broker = store(kind);
                let [one, other] = cluster(&engine_at(kind, broker.address));
                super::$case(&one, &other);
            })+

            crate::on_both_brokers!($($case),+);
        }
    };
}

cases!(
    history_keeps_the_newest_and_answers_queries,
    events_expire_for_good_and_the_position_stays,
    removal_keeps_the_position,
    missed_events_are_replayed_or_their_loss_is_told,
    repeated_key_publishes_nothing,
    stale_version_publishes_nothing,
    batch_keeps_its_order,
    presence_follows_joins_and_leaves,
    odd_names_are_channels_of_their_own,
    concurrent_publishers_get_consecutive_offsets,
);

fn history_keeps_the_newest_and_answers_queries(one: &Gateway, other: &Gateway) {
    let empty = call(other, "history", json!({"channel": "news"}));
    let epoch = &empty["epoch"];
    assert_eq!(empty["offset"], 0);
    for n in 1..=8 {
        assert_eq!(publish(one, "news", n), json!({"offset": n, "epoch": epoch}));
    }
    for (since, limit, reverse, expected) in [
        (None, 0, false, json!([])),
        (None, -1, false, json!([4, 5, 6, 7, 8])),
        (None, 2, false, json!([4, 5])),
        (None, 2, true, json!([8, 7])),
        (None, -1, true, json!([8, 7, 6, 5, 4])),
        (Some(1), -1, false, json!([4, 5, 6, 7, 8])),
        (Some(5), 2, false, json!([6, 7])),
        (Some(8), -1, false, json!([])),
        (Some(u64::MAX), -1, false, json!([])),
        (Some(7), 2, true, json!([6, 5])),
        (Some(6), -1, true, json!([5, 4])),
        (Some(9), 1, true, json!([8])),
        (Some(10), 1, true, json!([])),
    ] {
        let since = since.map(|offset| json!({"offset": offset, "epoch": epoch}));
        let query = json!({"channel": "news", "since": since, "limit": limit, "reverse": reverse});
        let page = call(other, "history", query.clone());
        assert_eq!((data_of(&page), &page["offset"]), (expected, &json!(8)), "{query}");
    }
    let foreign = json!({"channel": "news", "since": {"offset": 5, "epoch": "other"}});
    assert_eq!(other.api("history", foreign)["error"]["code"], 112);
}

fn events_expire_for_good_and_the_position_stays(one: &Gateway, other: &Gateway) {
    let first = publish(one, "brief:a", 1);
    eventually("the event expires", || kept(other, "brief:a") == json!([]));
    assert_eq!(publish(one, "brief:a", 2), json!({"offset": 2, "epoch": first["epoch"]}));
    assert_ne!(kept(other, "brief:a")[0], 1);
}

fn removal_keeps_the_position(one: &Gateway, other: &Gateway) {
    call(other, "history_remove", json!({"channel": "#rem"}));
    let mut client = other.connect("rem");
    let first = publish(one, "#rem", 1);
    call(other, "history_remove", json!({"channel": "#rem"}));
    assert_eq!(kept(one, "#rem"), json!([]));
    assert_eq!(publish(one, "#rem", 2), json!({"offset": 2, "epoch": first["epoch"]}));
    assert_eq!(kept(other, "#rem"), json!([2]));
    assert_eq!([client.data(), client.data()], [1, 2]);
}

fn missed_events_are_replayed_or_their_loss_is_told(one: &Gateway, other: &Gateway) {
    let mut client = one.connect("ann");
    let seen = publish(one, "#ann", 1);
    assert_eq!(client.expect("pub"), json!({"data": 1, "offset": 1}));
    drop(client);

    (2..=4).for_each(|n| one.publish("#ann", n));
    let mut client = resume(other, "ann", &seen);
    let seen = publish(one, "#ann", 5);
    (2..=5).for_each(|n| assert_eq!(client.expect("pub"), json!({"data": n, "offset": n})));

    (6..=12).for_each(|n| one.publish("#ann", n));
    assert_eq!(resume(other, "ann", &seen).expect("resync"), json!({"reason": "history"}));

    let seen = publish(one, "#ann", 13);
    one.publish("#ann", 14);
    call(one, "history_remove", json!({"channel": "#ann"}));
    let mut client = resume(other, "ann", &seen);
    assert_eq!(client.expect("resync"), json!({"reason": "history"}));
    one.publish("#ann", 15);
    assert_eq!(client.data(), 15);
}

fn repeated_key_publishes_nothing(one: &Gateway, other: &Gateway) {
    let send = |node, channel, key, data| {
        call(node, "publish", json!({"channel": channel, "data": data, "idempotency_key": key}))
    };
    for channel in ["once", "plain:once"] {
        let mut client = member(other, "ida", channel);
        let first = send(one, channel, "a", 1);
        send(one, channel, "b", 2);
        assert_eq!(send(other, channel, "a", 3), first);
        send(one, channel, "c", 4);
        assert_eq!([client.data(), client.data(), client.data()], [1, 2, 4]);
    }
    // Joined end to end with a length between, these two pairs would read the same.
    send(one, "long:a", "x}10:y", 1);
    send(one, "long:a}6:x", "y", 2);
    assert_eq!(kept(other, "long:a}6:x"), json!([2]));
}

fn stale_version_publishes_nothing(one: &Gateway, other: &Gateway) {
    let versions = [
        (9, "a"),
        (9, "a"),
        (10, "a"),
        (0, ""),
        (2, ""),
        (1, "b"),
        (u64::MAX - 1, "b"),
        (u64::MAX, "b"),
    ];
    for (n, ((version, epoch), node)) in
        versions.into_iter().zip([one, other].repeat(4)).enumerate()
    {
        let request =
            json!({"channel": "long:v", "data": n, "version": version, "version_epoch": epoch});
        call(node, "publish", request);
    }
    assert_eq!(kept(one, "long:v"), json!([0, 2, 3, 5, 6, 7]));
}

fn batch_keeps_its_order(one: &Gateway, other: &Gateway) {
    let mut client = member(other, "bea", "long:batch");
    let command =
        |n| json!({"broadcast": {"channels": ["batch", "plain:batch", "long:batch"], "data": n}});
    one.api("batch", json!({"commands": (1..=20).map(command).collect::<Value>()}));
    (1..=20).for_each(|n| assert_eq!(client.expect("pub"), json!({"data": n, "offset": n})));
    assert_eq!(kept(other, "batch"), json!([16, 17, 18, 19, 20]));
}

fn presence_follows_joins_and_leaves(one: &Gateway, other: &Gateway) {
    let stats = |node| call(node, "presence_stats", json!({"channel": "room:a"}));
    let mut pam = member(one, "pam", "room:a");
    assert_eq!(pam.expect("join")["info"]["user"], "pam");
    let pat = member(other, "pat", "room:a");
    let info = json!({"user": "pat", "client": pat.connect["client"]});
    assert_eq!(pam.expect("join")["info"], info);
    let present = call(one, "presence", json!({"channel": "room:a"}));
    assert_eq!(present["presence"][info["client"].as_str().unwrap()], info);
    assert_eq!(stats(other), json!({"num_clients": 2, "num_users": 2}));

    drop(pat);
    assert_eq!(pam.expect("leave")["info"], info);
    eventually("one is left", || stats(other) == json!({"num_clients": 1, "num_users": 1}));
}

fn odd_names_are_channels_of_their_own(one: &Gateway, other: &Gateway) {
    let long = "x".repeat(1024);
    let names =
        ["*", ">", "a.b", "a..b", "a b", "a\r\nPUB b 0", "{}", "}{", "{a}", "имя@почта.рф", &long];
    let mut clients = names.map(|name| member(other, "odd", name));
    names.iter().for_each(|&name| one.publish(name, name));
    for (name, client) in names.into_iter().zip(&mut clients) {
        assert_eq!(client.push(), json!({"channel": name, "pub": {"data": name, "offset": 1}}));
        assert_eq!(kept(other, name), json!([name]));
    }
}

fn concurrent_publishers_get_consecutive_offsets(one: &Gateway, other: &Gateway) {
    let mut client = member(other, "con", "long:race");
    let mut answered: Vec<_> = thread::scope(|scope| {
        let publishers = [(0, one), (100, other), (200, one), (300, other)].map(|(base, node)| {
            let send = move |n| (publish(node, "long:race", n)["offset"].as_u64().unwrap(), n);
            scope.spawn(move || (base..base + 15).map(send).collect::<Vec<_>>())
        });
        publishers.into_iter().flat_map(|publisher| publisher.join().unwrap()).collect()
    });
    answered.sort_unstable();
    for (expected, (offset, n)) in (1..).zip(answered) {
        assert_eq!(offset, expected);
        assert_eq!(client.expect("pub"), json!({"data": n, "offset": offset}));
    }
}
