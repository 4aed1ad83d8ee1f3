//! What an SDK's tokens grant, and how that is extended or runs out.

use crate::support::*;

#[test]
fn subscription_token_opens_its_channel_with_its_data_and_overrides() {
    let gateway = Gateway::start();
    let mut ann = Sdk::sign_in(&gateway, "ann");
    for channel in ["$private", "#bob"] {
        let on = json!({"value": true});
        let claims = json!({
            "client": ann.id(), "data": {"hello": 1}, "b64info": "WzFd",
            "override": {"join_leave": on, "force_push_join_leave": on},
        });
        assert_eq!(ann.call("subscribe", grant(channel, claims)), json!({"data": {"hello": 1}}));
        assert_eq!(ann.push()["join"]["info"]["chan_info"], json!([1]));
        ann.assert_hears(&gateway, channel);
    }
}

#[test]
fn faulty_subscription_token_is_an_error_and_a_misdirected_one_a_close() {
    let gateway = Gateway::start();
    let mut ann = Sdk::sign_in(&gateway, "ann");
    for (request, code) in [
        (json!({"channel": "news", "token": "junk"}), 103),
        (json!({"channel": "news", "token": token::of("ann")}), 103),
        (grant("news", json!({"exp": 1})), 109),
        (grant("news", json!({"expire_at": 1})), 110),
    ] {
        assert_eq!(ann.code("subscribe", request), code);
    }
    for claims in [json!({"sub": "bob"}), json!({"channel": "other"}), json!({"client": "x"})] {
        let mut ann = Sdk::sign_in(&gateway, "ann");
        assert_eq!(ann.send("subscribe", grant("news", claims)).close_code(), 3500);
    }
}

#[test]
fn subscription_tokens_may_have_their_own_key() {
    let own = json!({"enabled": true, "hmac_secret_key": "another secret"});
    let gateway = Gateway::with(json!({"client.subscription_token": own}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    assert_eq!(ann.code("subscribe", grant("news", json!({}))), 103);
    let token =
        token::Key::Hmac("another secret").sign("HS256", &json!({"sub": "ann", "channel": "news"}));
    assert_eq!(ann.code("subscribe", json!({"channel": "news", "token": token})), 0);
}

#[test]
fn subscription_ends_unless_refreshed() {
    let gateway = Gateway::with(json!({"client.expired_sub_close_delay": "100ms"}));
    let mut ann = Sdk::sign_in(&gateway, "ann");
    let soon = json!({"exp": token::now() + 3});
    assert_eq!(ann.call("subscribe", grant("kept", soon.clone()))["expires"], true);
    ann.call("subscribe", grant("lost", soon));
    let refreshed = ann.call("sub_refresh", grant("kept", json!({"exp": token::now() + 600})));
    assert!(refreshed["ttl"].as_u64().unwrap() > 500);

    let expired = json!({"code": 2501, "reason": "subscription expired"});
    assert_eq!(ann.push(), json!({"channel": "lost", "unsubscribe": expired}));
    gateway.publish("lost", "unheard");
    ann.assert_hears(&gateway, "kept");
    assert_eq!(ann.send("sub_refresh", grant("kept", json!({"exp": 1}))).close_code(), 3006);
}

#[test]
fn connection_ends_unless_refreshed() {
    let gateway = Gateway::with(json!({"client.expired_close_delay": "100ms"}));
    let soon = json!({"sub": "ann", "exp": token::now() + 3, "channels": ["news"]});
    let [mut kept, mut lost] = [(); 2].map(|()| Sdk::with_claims(&gateway, soon.clone()));
    let token = token::with(json!({"sub": "ann", "exp": token::now() + 600, "channels": ["news"]}));
    assert!(kept.call("refresh", json!({"token": token}))["ttl"].as_u64().unwrap() > 500);
    assert_eq!(lost.close_code(), 3005);
    kept.assert_hears(&gateway, "news");
}

#[test]
fn refresh_cannot_change_the_user_or_the_channels() {
    let gateway = Gateway::start();
    for (claims, code) in [
        (json!({"sub": "bob", "channels": ["news"]}), 3500),
        (json!({"sub": "ann", "channels": ["news"], "exp": 1}), 3005),
        (json!({"sub": "ann", "channels": ["news", "more"]}), 3010),
        (json!({"sub": "ann"}), 3010),
    ] {
        let mut ann =
            Sdk::with_claims(&gateway, json!({"sub": "ann", "subs": {"news": {"data": 1}}}));
        assert_eq!(ann.connect["subs"], json!({"news": {"data": 1}}));
        assert_eq!(ann.send("refresh", json!({"token": token::with(claims)})).close_code(), code);
    }
}

/// A request for `channel`, whose token is for Ann and that channel unless `claims` says otherwise.
fn grant(channel: &str, mut claims: Value) -> Value {
    let given = claims.as_object_mut().unwrap();
    given.entry("sub").or_insert(json!("ann"));
    given.entry("channel").or_insert(json!(channel));
    json!({"channel": channel, "token": token::with(claims)})
}
