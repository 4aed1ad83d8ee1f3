//! Who is in a channel, and word of their coming and going.

use crate::support::*;

#[test]
fn presence_counts_clients_and_users_of_every_endpoint_until_they_leave() {
    let gateway = gateway(true, false);
    let mut ann = Sdk::with_claims(&gateway, json!({"sub": "ann", "info": 1}));
    ann.subscribe("room");
    let room = || json!({"channel": "room"});
    let alone =
        json!({"presence": {ann.id(): {"user": "ann", "client": ann.id(), "conn_info": 1}}});
    assert_eq!(ann.call("presence", room()), alone);

    let tab = gateway.open(&token::with(json!({"sub": "ann", "channels": ["room"]}))).connected();
    let mut bob = Sdk::sign_in(&gateway, "bob");
    bob.subscribe("room");
    let stats = json!({"num_clients": 3, "num_users": 2});
    assert_eq!(ann.call("presence_stats", room()), stats);
    assert_eq!(gateway.api("presence_stats", room())["result"], stats);

    bob.call("unsubscribe", room());
    drop(tab);
    eventually("both have left", || gateway.api("presence", room())["result"] == alone);
    let empty = || json!({"channel": "empty"});
    assert_eq!(gateway.api("presence", empty())["result"], json!({"presence": {}}));
    assert_eq!(ann.call("presence_stats", empty()), json!({"num_clients": 0, "num_users": 0}));
}

#[test]
fn presence_shows_the_info_of_the_newest_tokens() {
    let gateway = gateway(true, false);
    let mut ann = Sdk::with_claims(&gateway, json!({"sub": "ann", "info": 1}));
    let grant = |info| {
        let token = token::with(json!({"sub": "ann", "channel": "room", "info": info}));
        json!({"channel": "room", "token": token})
    };
    ann.call("subscribe", grant(1));
    let refresh = json!({"token": token::with(json!({"sub": "ann", "info": 2}))});
    for (method, request, infos) in
        [("refresh", refresh, [2, 1]), ("sub_refresh", grant(3), [2, 3])]
    {
        ann.call(method, request);
        let entry = ann.call("presence", json!({"channel": "room"}))["presence"][ann.id()].take();
        assert_eq!([&entry["conn_info"], &entry["chan_info"]], infos);
    }
}

#[test]
fn joiner_hears_its_own_join_and_a_leaver_not_its_own_leave() {
    let gateway = gateway(false, true);
    let (mut ann, mut bob) = (Sdk::sign_in(&gateway, "ann"), Sdk::sign_in(&gateway, "bob"));
    ann.subscribe("room");
    assert_eq!(ann.push()["join"]["info"]["user"], "ann");
    let info = json!({"user": "bob", "client": bob.id()});
    let visit = |kind: &str| json!({"channel": "room", kind: {"info": info}});

    bob.subscribe("room");
    assert_eq!(bob.push(), visit("join"));
    bob.call("unsubscribe", json!({"channel": "room"}));
    bob.subscribe("room");
    assert_eq!(bob.push(), visit("join"));
    drop(bob);
    for kind in ["join", "leave", "join", "leave"] {
        assert_eq!(ann.push(), visit(kind));
    }
}

#[test]
fn joins_that_are_not_forced_go_to_those_who_ask_and_may_see_presence() {
    for (allowed, asks) in [(true, true), (true, false), (false, true)] {
        let gateway = gateway(allowed, false);
        let mut ann = Sdk::sign_in(&gateway, "ann");
        ann.call("subscribe", json!({"channel": "room", "join_leave": asks}));
        if allowed && asks {
            assert_eq!(ann.push()["join"]["info"]["user"], "ann");
        }
        ann.assert_hears(&gateway, "room");
    }
}

fn gateway(allow_presence: bool, force_push: bool) -> Gateway {
    Gateway::with(json!({"channel.without_namespace": {
        "presence": true,
        "join_leave": true,
        "force_push_join_leave": force_push,
        "allow_subscribe_for_client": true,
        "allow_presence_for_client": allow_presence,
    }}))
}
