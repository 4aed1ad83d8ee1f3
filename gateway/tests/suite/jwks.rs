//! Keys that are fetched from an identity provider.

use std::thread;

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

    drop(provider);
    for token in [
        token::of("ann"),
        sign(&keys[0].1, "RS256", "cipher"),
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

    let rotated = json!({"keys": [new.jwk("new")]});
    let rotation = thread::spawn(move || provider.expect("/keys").answer(rotated));
    eventually("the new key is accepted", || {
        gateway.open(&sign(&new, "EdDSA", "new")).push().get("connect").is_some()
    });
    rotation.join().unwrap();
    assert_eq!(gateway.open(&sign(&old, "EdDSA", "old")).disconnect_code(), 3500);
    gateway.assert_reaches("#ann", &mut client);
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

fn sign(key: &Key, algorithm: &str, id: &str) -> String {
    key.sign_under(&json!({"alg": algorithm, "kid": id}), &json!({"sub": "ann"}))
}
