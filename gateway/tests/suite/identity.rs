//! Who a connection is: where the token may come from, and how a bad one is refused.

use crate::support::token::Key;
use crate::support::*;

#[test]
fn connect_push_comes_first_and_describes_the_connection() {
    let gateway = Gateway::start();
    let (first, second) = (gateway.connect("ann"), gateway.connect("ann"));
    assert_eq!(first.connect["subs"], json!({"#ann": {}}));
    assert_eq!(first.connect["ping"], 25);
    uuid::Uuid::parse_str(first.connect["client"].as_str().unwrap()).unwrap();
    assert_ne!(first.connect["client"], second.connect["client"]);
}

#[test]
fn query_beats_bearer_which_beats_cookie() {
    let gateway = Gateway::start();
    let cookie = format!("theme=dark; doorbell_token={}; lang=en", token::of("cookie"));
    let bearer = format!("Bearer {}", token::of("bearer"));
    let query = format!("/notify?v=2&token={}", token::of("query"));
    let with_cookie = |target| gateway.upgrade(target).header("Cookie", &cookie);
    let with_both = |target| with_cookie(target).header("Authorization", &bearer);

    assert_eq!(with_both(&query).open().connected().channels(), ["#query"]);
    assert_eq!(with_both("/notify").open().connected().channels(), ["#bearer"]);
    assert_eq!(with_cookie("/notify").open().connected().channels(), ["#cookie"]);
    assert_eq!(with_both("/notify?token=bad").open().disconnect_code(), 3500);
}

#[test]
fn only_the_cookie_of_the_configured_name_counts() {
    let gateway = Gateway::with(json!({"notify.cookie_name": "session"}));
    let (ann, bob) = (token::of("ann"), token::of("bob"));
    let cookie = format!("doorbell_token={bob}; old_session={bob}; session2={bob}; session={ann}");
    let client = gateway.upgrade("/notify").header("Cookie", &cookie).open().connected();
    assert_eq!(client.channels(), ["#ann"]);
}

#[test]
fn first_message_signs_in() {
    let gateway = Gateway::start();
    let mut client = gateway.upgrade("/notify").open();
    client.send_token(&token::of("ann"));
    gateway.assert_reaches("#ann", &mut client.connected());
}

#[test]
fn auth_message_overrides_the_cookie() {
    let gateway = Gateway::start();
    let cookie = format!("doorbell_token={}", token::of("bob"));
    let mut client = gateway.upgrade("/notify?auth=message").header("Cookie", &cookie).open();
    client.send_token(&token::of("ann"));
    assert_eq!(client.connected().channels(), ["#ann"]);
}

#[test]
fn client_that_never_signs_in_is_closed_as_stale() {
    let gateway = Gateway::with(json!({"client.stale_close_delay": "200ms"}));
    let mut signed_in = gateway.connect("ann");
    assert_eq!(gateway.upgrade("/notify").open().disconnect_code(), 3502);
    gateway.assert_reaches("#ann", &mut signed_in);
}

#[test]
fn any_message_but_a_token_is_a_bad_request() {
    let gateway = Gateway::start();
    let nested = "[".repeat(50_000);
    for message in ["", "hello", "{}", "[]", "null", r#"{"token":7}"#, r#"{"token":"#, &nested] {
        for mut client in [gateway.upgrade("/notify").open(), gateway.connect("ann")] {
            client.send(message);
            assert_eq!(client.disconnect_code(), 3501, "{message:.20}");
        }
    }
}

#[test]
fn invalid_token_is_upgraded_then_closed_with_3500() {
    let gateway = Gateway::start();
    let ann = json!({"sub": "ann"});
    for (case, token) in [
        ("not a JWT", "garbage".to_owned()),
        ("not base64", "a.b.c".to_owned()),
        ("another secret", Key::Hmac("another").sign("HS256", &ann)),
        ("unsigned", Key::None.sign("none", &ann)),
        ("signature removed", Key::None.sign("HS256", &ann)),
        ("forged and expired", Key::Hmac("another").sign("HS256", &json!({"sub": "a", "exp": 1}))),
        ("no user", token::with(json!({}))),
        ("empty user", token::with(json!({"sub": ""}))),
        ("numeric user", token::with(json!({"sub": 7}))),
        ("subscription token", token::with(json!({"sub": "ann", "channel": "news"}))),
    ] {
        for mut client in present_every_way(&gateway, &token) {
            assert_eq!(client.disconnect_code(), 3500, "{case}");
        }
    }
}

#[test]
fn token_outside_its_time_is_upgraded_then_closed_with_3005() {
    let gateway = Gateway::start();
    let now = token::now();
    for claims in [
        json!({"sub": "ann", "exp": now - 2}),
        json!({"sub": "ann", "nbf": now + 50}),
        json!({"sub": "ann", "exp": now + 3600, "expire_at": now - 2}),
    ] {
        for mut client in present_every_way(&gateway, &token::with(claims.clone())) {
            assert_eq!(client.disconnect_code(), 3005, "{claims}");
        }
    }
}

fn present_every_way(gateway: &Gateway, token: &str) -> [Client; 4] {
    let mut by_message = gateway.upgrade("/notify").open();
    by_message.send_token(token);
    [
        gateway.open(token),
        gateway.upgrade("/notify").header("Authorization", &format!("Bearer {token}")).open(),
        gateway.upgrade("/notify").header("Cookie", &format!("doorbell_token={token}")).open(),
        by_message,
    ]
}
