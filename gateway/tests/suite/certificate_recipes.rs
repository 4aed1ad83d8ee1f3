//! Certificates as common `openssl` recipes make them either work, or get a message that says why not.

use std::fs;
use std::process::Command;

use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};

use crate::config::refusal;
use crate::support::token::Key;
use crate::support::*;

#[test]
fn certificate_stands_for_its_public_key() {
    let certificate = Certificate::new();
    let gateway = Gateway::with(json!({"client.token.ecdsa_public_key": certificate.pem()}));
    let private = pem::parse(fs::read(certificate.key_path()).unwrap()).unwrap();
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, private.contents());
    let sign = |key: Key| key.sign("ES384", &json!({"sub": "ann"}));
    assert_eq!(gateway.open(&sign(Key::Ecdsa(pair.unwrap()))).connected().channels(), ["#ann"]);
    assert_eq!(gateway.open(&sign(Key::ecdsa("ES384"))).disconnect_code(), 3500);

    let of_other_kind = format!("client.token.rsa_public_key = '''{}'''", certificate.pem());
    assert_contains(&refusal(&of_other_kind), "is not a public key of this kind");
}

#[test]
#[ignore = "needs openssl; run scripts/test"]
fn own_certificate_of_version_1_is_refused_as_such() {
    let certificate = Certificate::new();
    remake(&certificate, VERSION_1);
    let (cert, key) = (certificate.path(), certificate.key_path());
    let text =
        format!("http_server.tls = {{enabled = true, cert_pem = {cert:?}, key_pem = {key:?}}}");
    assert_contains(&refusal(&text), "is of X.509 version 1");
}

#[test]
#[ignore = "needs openssl and redis-server; run scripts/test"]
fn log_says_what_is_wrong_with_a_brokers_certificate() {
    for (recipe, cause) in
        [(VERSION_1, "is of X.509 version 1"), (MARKED_AS_CA, "marked as a CA's")]
    {
        let certificate = Certificate::new();
        remake(&certificate, recipe);
        let [mut broker, secure] = [(); 2].map(|()| Broker::stopped(BrokerKind::Redis));
        broker.start_secured("open-sesame", &certificate, &secure);
        let mut settings = crate::engine::engine_at(BrokerKind::Redis, secure.address);
        settings["engine.redis.tls"] = json!({"enabled": true, "server_ca_pem": certificate.pem()});
        Gateway::with(settings).wait_for_objection(cause);
    }
}

/// Replaces the certificate with the one that `recipe` prints for the key `$0`.
fn remake(certificate: &Certificate, recipe: &str) {
    let output = Command::new("sh").args(["-c", recipe]).arg(certificate.key_path()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::write(certificate.path(), output.stdout).unwrap();
}

/// From OpenSSL 3.2 on, version 1 has to be asked for.
const VERSION_1: &str = r#"openssl req -x509 -x509v1 -config /dev/null -key "$0" -subj /CN=a ||
    openssl req -new -key "$0" -subj /CN=a | openssl x509 -req -signkey "$0""#;
const MARKED_AS_CA: &str =
    r#"openssl req -x509 -key "$0" -subj /CN=a -addext subjectAltName=IP:127.0.0.1"#;
