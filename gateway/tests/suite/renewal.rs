//! A socket does not outlive its token, unless a new one is sent in time.

use crate::support::*;

#[test]
fn connection_ends_after_expiry_and_grace_unless_renewed() {
    let gateway = Gateway::with(json!({"client.expired_close_delay": "1s"}));
    let expiry = token::now() + 3;
    let short = token::with(json!({"sub": "ann", "exp": expiry}));
    let mut renewed = gateway.open(&short).connected();
    let mut lapsed = gateway.open(&short).connected();
    let mut exempt =
        gateway.open(&token::with(json!({"sub": "ann", "exp": expiry, "expire_at": 0})));
    exempt.expect("connect");
    assert_eq!(lapsed.connect["expires"], true);

    renewed.send_token(&token::of("ann"));
    let refresh = renewed.expect("refresh");
    assert_eq!(refresh["expires"], true);
    assert!((3500..=3600).contains(&refresh["ttl"].as_u64().unwrap()), "{refresh}");

    assert_eq!(lapsed.disconnect_code(), 3005);
    assert!(token::now() >= expiry, "closed before its time");
    gateway.assert_reaches("#ann", &mut renewed);
    assert_eq!(exempt.data(), "marker");
}

#[test]
fn renewal_during_the_grace_period_is_in_time() {
    let gateway = Gateway::start();
    let expiry = token::now() + 2;
    let mut client = gateway.open(&token::with(json!({"sub": "ann", "exp": expiry}))).connected();
    eventually("the token expires", || token::now() > expiry);
    client.send_token(&token::of("ann"));
    client.expect("refresh");
    gateway.assert_reaches("#ann", &mut client);
}

#[test]
fn renewal_needs_a_good_token_for_the_same_user() {
    let gateway = Gateway::start();
    let expired = token::with(json!({"sub": "ann", "exp": token::now() - 2}));
    for (token, code) in [(token::of("bob"), 3500), ("garbage".into(), 3500), (expired, 3005)] {
        let mut client = gateway.connect("ann");
        client.send_token(&token);
        assert_eq!(client.disconnect_code(), code);
    }
}

#[test]
fn renewal_joins_and_leaves_channels() {
    let gateway = Gateway::start();
    let granting = |channels| token::with(json!({"sub": "ann", "channels": channels}));
    let mut client = gateway.open(&granting(["kept", "lost"])).connected();

    client.send_token(&granting(["kept", "gained"]));
    let pushes = [client.push(), client.push(), client.push()];
    let find = |kind| pushes.iter().find(|push| push.get(kind).is_some()).expect(kind);
    find("refresh");
    assert_eq!(find("subscribe")["channel"], "gained");
    assert_eq!(find("unsubscribe")["channel"], "lost");
    assert_eq!(find("unsubscribe")["unsubscribe"]["code"], 2000);

    gateway.publish("lost", "unheard");
    for channel in ["kept", "gained", "#ann"] {
        gateway.assert_reaches(channel, &mut client);
    }
}
