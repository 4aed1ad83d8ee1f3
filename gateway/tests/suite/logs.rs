//! No log level shows a token or a secret, and a client cannot write log lines.

use rustix::process::Signal;

use crate::support::token::Key;
use crate::support::*;

crate::on_both_brokers!(bus_password_is_used_but_not_logged);

#[test]
fn tokens_and_keys_are_not_logged() {
    let gateway = Gateway::with(json!({"log.level": "trace"}));
    let tokens = [
        token::of("ann"),
        token::with(json!({"sub": "ann", "exp": 1})),
        Key::Hmac("another").sign("HS256", &json!({"sub": "ann"})),
    ];
    for token in &tokens {
        let with_header = |name, value: String| gateway.upgrade("/notify").header(name, &value);
        gateway.open(token).push();
        with_header("Authorization", format!("Bearer {token}")).open().push();
        with_header("Cookie", format!("doorbell_token={token}")).open().push();
        for message in [json!({"token": token}), json!(token), json!({"token": [token]})] {
            let mut client = gateway.connect("ann");
            client.send(message.to_string());
            client.push();
        }
        gateway.upgrade(&format!("/notify?token={token}")).header("Origin", "null").status();
        gateway.status(&format!("/missing?token={token}"));
        Raw::connect(gateway.address).send(raw::upgrade(token).replace(": 13", "\0")).response();
    }
    gateway.publish("#ann", 1);
    gateway.post(&format!("/api/publish?api_key={API_KEY}"), "not JSON");
    let wrong_key = format!("{API_KEY}-mistyped");
    http().post(gateway.url("/api/publish")).header("X-API-Key", wrong_key).send().unwrap();

    let log = whole_log(gateway);
    let signatures = tokens.iter().map(|token| token.rsplit('.').next().unwrap());
    for secret in signatures.chain([token::SECRET, API_KEY]) {
        assert!(!log.contains(secret), "{secret} is in:\n{log}");
    }
}

#[test]
fn config_errors_do_not_quote_secrets() {
    for text in [
        "client.token.hmac_secret_key = 'hunter2",
        "client.token.hmac_secret_kee = 'hunter2'",
        "client.token = 'hunter2'",
        "client.token.rsa_public_key = 'hunter2'",
        "client.token.hmac_secret_key = 'a'\nbus.url = 'amqp://user:hunter2@127.0.0.1'",
    ] {
        let complaint = Doorbell::new().file("c.toml", text).fail("check --config c.toml");
        assert!(!complaint.contains("hunter2"), "{complaint}");
    }
}

#[test]
fn line_breaks_in_a_users_text_do_not_start_a_log_line() {
    let gateway = Gateway::with(json!({"log.level": "trace"}));
    let text = "a\nforged";
    gateway.assert_reaches(&format!("#{text}"), &mut gateway.connect(text));
    gateway.open(&token::with(json!({"sub": text, "channels": [format!("{text}:x")]}))).push();
    gateway.api("publish", json!({"channel": format!("{text}:x"), "data": 1}));
    let log = whole_log(gateway);
    assert!(!log.contains("\nforged"), "{log}");
}

fn bus_password_is_used_but_not_logged(kind: BrokerKind) {
    let (user, flags) = match kind {
        BrokerKind::Nats => ("mail", &["--user", "mail", "--pass", "hunter2"][..]),
        BrokerKind::Redis => ("default", &["--requirepass", "hunter2"][..]),
    };
    let mut broker = Broker::stopped(kind);
    broker.start_with(flags);
    let url = broker.url_at(format!("{user}:hunter2@{}", broker.address));
    let gateway = Gateway::with(json!({"log.level": "trace", "bus.url": url}));
    gateway.wait_until_ready();
    gateway.assert_reaches("#ann", &mut gateway.connect("ann"));
    broker.stop();
    gateway.wait_for_metric("doorbell_bus_up", 0);

    let log = whole_log(gateway);
    assert!(!log.contains("hunter2"), "{log}");
}

/// Stops the gateway, so that nothing is still waiting to be written.
fn whole_log(mut gateway: Gateway) -> String {
    gateway.process.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
    gateway.process.stdout() + &gateway.process.stderr()
}
