//! What the options of a namespace let a client do.

use crate::support::*;

const ACTIONS: [&str; 4] = ["publish", "presence", "presence_stats", "history"];

#[test]
fn nothing_is_allowed_by_default() {
    let gateway = gateway(&[], json!({}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    assert_eq!(try_actions(&mut ann, "news"), [103; 4]);
    assert_eq!(try_subscribe(&mut ann, "news"), 103);
}

#[test]
fn each_action_has_options_for_clients_subscribers_and_the_anonymous() {
    for (who, stranger, subscriber, anonymous) in [
        (&["client"][..], 0, 0, 103),
        (&["subscriber"], 103, 0, 103),
        (&["anonymous"], 103, 103, 103),
        (&["subscriber", "anonymous"], 103, 0, 0),
    ] {
        let gateway = gateway(who, json!({}));
        for (user, channel, code) in
            [("ann", "other", stranger), ("ann", "news", subscriber), ("", "news", anonymous)]
        {
            let mut sdk = Sdk::with_claims(&gateway, json!({"sub": user, "channels": ["news"]}));
            for action in ACTIONS.into_iter().rev() {
                sdk.send(action, json!({"channel": channel, "data": 1}));
                // A subscriber may hear its own publication before the reply.
                let reply = std::iter::repeat_with(|| sdk.message()).find(|m| m["id"].is_u64());
                let got = reply.unwrap()["error"]["code"].as_u64().unwrap_or(0);
                assert_eq!(got, code, "{who:?}: {action} by {user:?} in {channel}");
            }
        }
    }
}

#[test]
fn names_limit_who_may_subscribe() {
    let gateway = Gateway::with(json!({
        "client.allow_anonymous_connect_without_token": true,
        "channel.namespaces": [
            {"name": "open", "allow_subscribe_for_client": true, "channel_regex": "^[a-z#]+$"},
            {"name": "all", "allow_subscribe_for_client": true, "allow_subscribe_for_anonymous": true},
            {"name": "dialog", "allow_subscribe_for_client": true, "allow_user_limited_channels": true},
        ],
    }));
    let (mut ann, mut anonymous) = (Sdk::sign_in(&gateway, "ann"), Sdk::open(&gateway));
    anonymous.call("connect", json!({}));
    for (channel, for_ann, for_anonymous) in [
        ("news", 103, 103),
        ("open:news", 0, 103),
        ("open:a#bob", 0, 103),
        ("open:42", 107, 107),
        ("all:news", 0, 0),
        ("$all:news", 103, 103),
        ("dialog:#bob,ann", 0, 103),
        ("dialog:#bob,anna", 103, 103),
        ("dialog:#ann#bob,", 103, 103),
    ] {
        let codes = [&mut ann, &mut anonymous].map(|sdk| try_subscribe(sdk, channel));
        assert_eq!(codes, [for_ann, for_anonymous], "{channel}");
    }
}

#[test]
fn no_option_opens_another_users_personal_channel() {
    for (insecure, user_limited) in [(false, false), (false, true), (true, false), (true, true)] {
        let settings = json!({
            "client.insecure": insecure,
            "channel.without_namespace.allow_subscribe_for_client": true,
            "channel.without_namespace.allow_subscribe_for_anonymous": true,
            "channel.without_namespace.allow_user_limited_channels": user_limited,
        });
        let gateway = gateway(&["client", "subscriber", "anonymous"], settings);
        for user in ["ann", ""] {
            let mut sdk = Sdk::open(&gateway);
            let token = token::with(json!({"sub": user}));
            let connect = sdk.call("connect", json!({"token": token, "subs": {"#bob": {}}}));
            assert_eq!(connect.get("subs"), None);
            for channel in ["#bob", "#bob,ann", "#bob#ann", "#a:ann", "#имя@почта.рф", "#"]
            {
                assert_eq!(try_subscribe(&mut sdk, channel), 103, "{user:?} in {channel}");
                assert_eq!(try_actions(&mut sdk, channel), [103; 4], "{user:?} in {channel}");
            }
            assert_eq!(try_actions(&mut sdk, "news"), [0; 4]);
        }
        let mut bob = Sdk::sign_in(&gateway, "bob");
        assert_eq!(try_actions(&mut bob, "#bob"), [0; 4]);
        bob.subscribe("#bob");
        bob.assert_hears(&gateway, "#bob");
    }
}

/// Has history and presence, and allows every action for each of `who`.
fn gateway(who: &[&str], mut settings: Value) -> Gateway {
    let mut set = |key: &str, value| settings[format!("channel.without_namespace.{key}")] = value;
    set("presence", json!(true));
    set("history_size", json!(5));
    set("history_ttl", json!("1h"));
    for action in ["publish", "presence", "history"] {
        who.iter().for_each(|who| set(&format!("allow_{action}_for_{who}"), json!(true)));
    }
    Gateway::with(settings)
}

fn try_subscribe(sdk: &mut Sdk, channel: &str) -> u64 {
    sdk.code("subscribe", json!({"channel": channel}))
}

fn try_actions(sdk: &mut Sdk, channel: &str) -> [u64; 4] {
    ACTIONS.map(|action| sdk.code(action, json!({"channel": channel, "data": 1})))
}
