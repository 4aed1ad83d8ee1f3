//! HUP.

use std::fs;

use rustix::process::Signal;
use rustls::version::TLS13;

use crate::support::*;
use crate::tls::sign_in;

#[test]
fn new_certificate_serves_newcomers_and_disturbs_nobody() {
    let certificate = Certificate::new();
    let gateway = certificate.gateway(json!({}));
    let before = sign_in(&gateway, &certificate.client(&TLS13));
    certificate.renew();
    hang_up(&gateway, "reloaded the configuration");
    let after = sign_in(&gateway, &certificate.client(&TLS13));
    gateway.publish("#ann", 1);
    for mut tab in [before, after] {
        assert_eq!(tab.expect("pub")["data"], 1);
    }
}

#[test]
fn bad_certificate_keeps_the_old_one_and_says_why() {
    for (pem, cause) in [
        ("not PEM".to_owned(), "cert_pem holds no certificate"),
        (Certificate::new().pem(), "not a usable pair"),
    ] {
        let certificate = Certificate::new();
        let (gateway, client) = (certificate.gateway(json!({})), certificate.client(&TLS13));
        fs::write(certificate.path(), pem).unwrap();
        assert_contains(&hang_up(&gateway, "cannot reload"), cause);
        assert_eq!(gateway.metric("doorbell_reload_failures_total"), 1.0);
        sign_in(&gateway, &client);
    }
}

#[test]
fn token_key_changes_and_the_port_does_not() {
    let gateway = Gateway::start();
    let mut ann = gateway.connect("ann");
    let (path, secret) = (gateway.doorbell.path("config.json"), "n".repeat(64));
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["client"]["token"]["hmac_secret_key"] = secret.as_str().into();
    config["http_server"]["port"] = gateway.address.port().into();
    fs::write(path, config.to_string()).unwrap();
    hang_up(&gateway, "reloaded the configuration");
    gateway.process.wait_for_log("http_server.port changes only with a new process");

    assert_eq!(gateway.open(&token::of("bob")).disconnect_code(), 3500);
    gateway.open(&token::Key::Hmac(&secret).sign("HS256", &json!({"sub": "bob"}))).connected();
    gateway.assert_reaches("#ann", &mut ann);
}

fn hang_up(gateway: &Gateway, outcome: &str) -> String {
    gateway.process.signal(Signal::HUP);
    gateway.process.wait_for_log(outcome)
}
