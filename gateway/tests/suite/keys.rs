//! Which signatures and claims a token needs.

use crate::support::token::Key;
use crate::support::*;

#[test]
fn hmac_tokens_are_accepted() {
    let gateway = Gateway::start();
    for algorithm in ["HS256", "HS384", "HS512"] {
        let token = Key::Hmac(token::SECRET).sign(algorithm, &ann());
        gateway.assert_reaches("#ann", &mut gateway.open(&token).connected());
    }
}

#[test]
fn rsa_tokens_are_accepted_from_the_configured_key_only() {
    let (key, other) = (Key::rsa(), Key::rsa());
    let gateway = Gateway::with(json!({"client.token.rsa_public_key": key.public_pem()}));
    for algorithm in ["RS256", "RS384", "RS512"] {
        gateway.assert_reaches("#ann", &mut gateway.open(&key.sign(algorithm, &ann())).connected());
        assert_eq!(gateway.open(&other.sign(algorithm, &ann())).disconnect_code(), 3500);
    }
}

#[test]
fn ecdsa_tokens_are_accepted_from_the_configured_key_only() {
    for algorithm in ["ES256", "ES384", "ES512"] {
        let (key, other) = (Key::ecdsa(algorithm), Key::ecdsa(algorithm));
        let gateway = Gateway::with(json!({"client.token.ecdsa_public_key": key.public_pem()}));
        gateway.assert_reaches("#ann", &mut gateway.open(&key.sign(algorithm, &ann())).connected());
        assert_eq!(gateway.open(&other.sign(algorithm, &ann())).disconnect_code(), 3500);
    }
}

#[test]
fn algorithm_without_a_key_is_invalid() {
    let pem = Key::rsa().public_pem();
    let gateway = Gateway::with(json!({
        "client.token.rsa_public_key": pem,
        "client.token.hmac_secret_key": null,
    }));
    for token in [
        Key::Hmac(&pem).sign("HS256", &ann()),
        Key::Hmac("").sign("HS256", &ann()),
        Key::ecdsa("ES256").sign("ES256", &ann()),
    ] {
        assert_eq!(gateway.open(&token).disconnect_code(), 3500);
    }
}

#[test]
fn audience_and_issuer_must_match_when_configured() {
    let gateway =
        Gateway::with(json!({"client.token.audience": "mail", "client.token.issuer": "login"}));
    for audience in [json!("mail"), json!(["chat", "mail"])] {
        let token = token::with(json!({"sub": "ann", "aud": audience, "iss": "login"}));
        assert_eq!(gateway.open(&token).connected().channels(), ["#ann"]);
    }
    for claims in [
        json!({"sub": "ann", "aud": "chat", "iss": "login"}),
        json!({"sub": "ann", "aud": "mail", "iss": "other"}),
        json!({"sub": "ann", "iss": "login"}),
        json!({"sub": "ann", "aud": "mail"}),
    ] {
        assert_eq!(gateway.open(&token::with(claims.clone())).disconnect_code(), 3500, "{claims}");
    }
}

#[test]
fn audience_is_ignored_when_none_is_configured() {
    let gateway = Gateway::start();
    let token = token::with(json!({"sub": "ann", "aud": "anything"}));
    assert_eq!(gateway.open(&token).connected().channels(), ["#ann"]);
}

fn ann() -> Value {
    json!({"sub": "ann"})
}
