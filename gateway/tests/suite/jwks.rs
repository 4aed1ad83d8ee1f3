//! Keys that are fetched from an identity provider.

use crate::support::token::Key;
use crate::support::*;

#[test]
fn one_fetch_serves_every_kind_of_key_and_static_keys_are_out_of_use() {
    let provider = Backend::start();
    let gateway =
        Gateway::with(json!({"client.token.jwks_public_endpoint": provider.url("/keys")}));
    let keys = [("RS256", Key::rsa()), ("ES384", Key::ecdsa("ES384")), ("EdDSA", Key::ed25519())];
    let mut entries: Vec<_> = keys.iter().map(|(name, key)| key.jwk(name)).collect();
    for (id, field, value) in [("cipher", "use", "enc"), ("pinned", "alg", "RS512")] {
        entries.push(keys[0].1.jwk(id));
        entries.last_mut().unwrap()[field] = value.into();
    }

    let clients = keys.each_ref().map(|(name, key)| gateway.open(&sign(key, name, name)));
    provider.expect("/keys").answer(json!({"keys": entries}));
    clients.into_iter().for_each(|client| assert_eq!(client.connected().channels(), ["#ann"]));
    assert!(provider.is_idle());

    let mut unknown = gateway.open(&sign(&keys[0].1, "RS256", "cipher"));
    provider.expect("/keys").answer(json!({"keys": entries}));
    assert_eq!(unknown.disconnect_code(), 3500);

    drop(provider);
    for token in [
        token::of("ann"),
        sign(&keys[0].1, "RS256", "pinned"),
        sign(&Key::ed25519(), "EdDSA", "EdDSA"),
    ] {
        assert_eq!(gateway.open(&token).disconnect_code(), 3500);
    }
    gateway.open(&sign(&keys[0].1, "RS256", "RS256")).connected();
}

#[test]
fn rotation_brings_the_new_key_in_and_takes_the_old_one_out() {
    let provider = Backend::start();
    let gateway =
        Gateway::with(json!({"client.token.jwks_public_endpoint": provider.url("/keys")}));
    let (old, new) = (Key::ed25519(), Key::ed25519());
    let client = gateway.open(&sign(&old, "EdDSA", "old"));
    provider.expect("/keys").respond(503, "");
    provider.expect("/keys").answer(json!({"keys": [old.jwk("old")]}));
    let mut client = client.connected();

    // Its first token passes, however soon after the last fetch it comes.
    let (rotated, newcomer) =
        (json!({"keys": [new.jwk("new")]}), gateway.open(&sign(&new, "EdDSA", "new")));
    provider.expect("/keys").answer(rotated.clone());
    newcomer.connected();
    let mut outdated = gateway.open(&sign(&old, "EdDSA", "old"));
    provider.expect("/keys").answer(rotated);
    assert_eq!(outdated.disconnect_code(), 3500);
    gateway.assert_reaches("#ann", &mut client);
}

#[test]
fn outage_of_the_provider_is_no_verdict_on_a_token() {
    let (provider, gateway, key) = start(json!({}));
    let token = sign(&key, "EdDSA", "a");
    let mut client = gateway.open(&token);
    (0..2).for_each(|_| provider.expect("/keys").respond(503, ""));
    assert_eq!(client.disconnect_code(), 3004);

    let client = gateway.open(&token);
    provider.expect("/keys").answer(json!({"keys": [key.jwk("a")]}));
    let mut client = client.connected();

    client.send_token(&sign(&key, "EdDSA", "newer"));
    (0..2).for_each(|_| provider.expect("/keys").respond(200, "<html>"));
    assert_eq!(client.disconnect_code(), 3004);
    gateway.open(&token).connected();

    // A set with no keys withdraws the last good ones.
    let mut sdk = Sdk::open(&gateway);
    sdk.send("connect", json!({"token": sign(&key, "EdDSA", "newer")}));
    provider.expect("/keys").answer(json!({"keys": []}));
    assert_eq!(sdk.result("error")["code"], 100);
    drop(provider);
    assert_eq!(gateway.open(&token).disconnect_code(), 3004);
}

#[test]
fn odd_entries_and_missing_options_spoil_nothing() {
    let (provider, gateway, key) = start(json!({}));
    let mut plain = key.jwk("a");
    plain.as_object_mut().unwrap().remove("use");
    (plain["n"], plain["y"]) = (Value::Null, Value::Null);
    let client = gateway.open(&sign(&key, "EdDSA", "a"));
    let entries = json!([null, plain, {"kid": 7}, Key::ecdsa("ES384").jwk("a")]);
    provider.expect("/keys").answer(json!({"keys": entries}));
    client.connected();
}

#[test]
fn token_that_names_an_audience_must_name_ours() {
    for (ours, passing) in [("", json!(null)), ("mail", json!(["shop", "mail"]))] {
        let (provider, gateway, key) = start(json!({"client.token.audience": ours}));
        let header = json!({"alg": "EdDSA", "kid": "a"});
        let open = |aud| gateway.open(&key.sign_under(&header, &json!({"sub": "ann", "aud": aud})));
        let client = open(passing);
        provider.expect("/keys").answer(json!({"keys": [key.jwk("a")]}));
        client.connected();
        assert_eq!(open(json!("shop")).disconnect_code(), 3500);
    }
}

#[test]
fn issuer_fills_in_one_segment_of_the_path() {
    let provider = Backend::start();
    let gateway = Gateway::with(json!({
        "client.token.jwks_public_endpoint": provider.url("/{{realm}}/keys"),
        "client.token.issuer_regex": "^id/(?P<realm>.+)$",
    }));
    let key = Key::ed25519();
    let header = json!({"alg": "EdDSA", "kid": "a"});
    let from = |issuer| key.sign_under(&header, &json!({"sub": "ann", "iss": issuer}));
    for issuer in ["other/mail", "id/..", "id/a/b"] {
        assert_eq!(gateway.open(&from(issuer)).disconnect_code(), 3500);
    }
    let client = gateway.open(&from("id/mail"));
    provider.expect("/mail/keys").answer(json!({"keys": [key.jwk("a")]}));
    client.connected();
}

fn start(mut settings: Value) -> (Backend, Gateway, Key<'static>) {
    let provider = Backend::start();
    settings["client.token.jwks_public_endpoint"] = json!(provider.url("/keys"));
    (provider, Gateway::with(settings), Key::ed25519())
}

fn sign(key: &Key, algorithm: &str, id: &str) -> String {
    key.sign_under(&json!({"alg": algorithm, "kid": id}), &json!({"sub": "ann"}))
}
