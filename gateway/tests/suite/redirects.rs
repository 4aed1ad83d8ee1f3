//! A redirect is followed on its own origin, and a webhook's only if it keeps the POST. Any other is
//! explained in the log.

use std::io::Write;

use crate::support::token::Key;
use crate::support::*;

#[test]
fn key_set_is_followed_to_its_new_path() {
    let (provider, gateway, key) = with_key_server();
    let client = gateway.open(&sign(&key));
    provider.expect("/keys").respond_with_headers(301, &["Location: /keys/"]);
    provider.expect("/keys/").answer(json!({"keys": [key.jwk("a")]}));
    assert_eq!(client.connected().channels(), ["#ann"]);
}

#[test]
fn key_set_is_not_followed_to_another_server() {
    let ((provider, gateway, key), other) = (with_key_server(), Backend::start());
    let mut client = gateway.open(&sign(&key));
    let location = format!("Location: {}", other.url("/keys?key=swordfish"));
    // A fetch that fails quickly is made once more.
    let log = wait_for("the fetch to be given up", || {
        if let Some(call) = provider.waiting("/keys") {
            call.respond_with_headers(302, &[&location]);
        }
        Some(gateway.process.stderr()).filter(|log| log.contains("is not followed"))
    });
    assert_contains(
        &log,
        &format!("its redirect to {} is not followed", other.url("/(the same path)")),
    );
    assert_eq!(client.disconnect_code(), 3004);
    assert!(other.is_idle() && !log.contains("swordfish"));
}

#[test]
fn webhook_is_followed_where_the_request_stays_the_same_and_may_answer_in_gzip() {
    let backend = Backend::start();
    let hook = json!({"enabled": true, "endpoint": backend.url("/hook"), "timeout": "20s"});
    let gateway = Gateway::with(json!({"client.proxy.connect": hook}));
    let client = gateway.upgrade("/notify").open();
    backend.expect("/hook").respond_with_headers(307, &["Location: /hook/"]);
    backend.expect("/hook/").respond_with_headers(308, &["Location: /new"]);
    let call = backend.expect("/new");
    assert_eq!(call.body["transport"], "uni_websocket");
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(br#"{"result":{"user":"ann"}}"#).unwrap();
    call.respond_fully(200, &["Content-Encoding: gzip"], &packed.finish().unwrap());
    assert_eq!(client.connected().channels(), ["#ann"]);

    let (other, mut client) = (Backend::start(), gateway.upgrade("/notify").open());
    backend.expect("/hook").respond_with_headers(307, &[&format!("Location: {}", other.url("/a"))]);
    assert_eq!(client.disconnect_code(), 3004);
    assert!(other.is_idle());
}

#[test]
fn webhook_that_redirects_to_a_page_has_failed() {
    let backend = Backend::start();
    let hook = json!({"enabled": true, "endpoint": backend.url("/hook"), "timeout": "20s"});
    let gateway = Gateway::with(json!({"client.proxy.connect": hook}));
    let mut client = gateway.upgrade("/notify").open();
    backend
        .expect("/hook")
        .respond_with_headers(302, &["Location: /login;id=swordfish?next=/hook"]);
    assert_eq!(client.disconnect_code(), 3004);
    gateway
        .process
        .wait_for_log(&format!("its redirect to {} is not followed", backend.url("/login")));
    assert!(backend.is_idle());
}

fn with_key_server() -> (Backend, Gateway, Key<'static>) {
    let provider = Backend::start();
    let gateway =
        Gateway::with(json!({"client.token.jwks_public_endpoint": provider.url("/keys")}));
    (provider, gateway, Key::ed25519())
}

fn sign(key: &Key) -> String {
    key.sign_under(&json!({"alg": "EdDSA", "kid": "a"}), &json!({"sub": "ann"}))
}
