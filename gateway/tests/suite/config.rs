//! Where settings come from, and what is said about wrong ones.

use crate::support::*;

const TOML: &str = "[client]\nping_interval = '17s'\n[client.token]\nhmac_secret_key = 'SECRET'\n";
const YAML: &str = "client:\n  ping_interval: 17s\n  token:\n    hmac_secret_key: SECRET\n";
const JSON: &str = "{\"client\": {\n\"ping_interval\": \"17s\",\n\
    \"token\": {\"hmac_secret_key\": \"SECRET\"}}}\n";

#[test]
fn every_format_is_read_also_as_windows_saves_it() {
    for (name, text) in [("c.toml", TOML), ("c.yaml", YAML), ("c.yml", YAML), ("c.json", JSON)] {
        for text in [text.to_owned(), format!("\u{FEFF}{}", text.replace('\n', "\r\n"))] {
            let gateway = serve(Doorbell::new(), name, &text);
            assert_eq!(gateway.connect("ann").connect["ping"], 17, "{text:?}");
        }
    }
}

#[test]
fn environment_beats_the_file() {
    const OURS: &str = "DOORBELL_CLIENT_PING_INTERVAL";
    const THEIRS: &str = "CENTRIFUGO_CLIENT_PING_INTERVAL";
    for (doorbell, ping) in [
        (Doorbell::new().env(OURS, "18s"), 18),
        (Doorbell::new().env(THEIRS, "19s"), 19),
        (Doorbell::new().env(OURS, "18s").env(THEIRS, "19s"), 18),
        (Doorbell::new().env(OURS, ""), 17),
    ] {
        assert_eq!(serve(doorbell, "c.toml", TOML).connect("ann").connect["ping"], ping);
    }
}

#[test]
fn flags_beat_the_environment() {
    let taken = Gateway::start();
    let port = taken.address.port().to_string();
    let gateway = serve(Doorbell::new().env("DOORBELL_HTTP_SERVER_PORT", &port), "c.toml", TOML);
    assert_ne!(gateway.address, taken.address);
}

#[test]
fn environment_alone_is_enough() {
    let doorbell = Doorbell::new()
        .env("DOORBELL_HTTP_SERVER_ADDRESS", "127.0.0.1")
        .env("DOORBELL_HTTP_SERVER_PORT", "0")
        .env("DOORBELL_HTTP_API_KEY", API_KEY)
        .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", "007")
        .env("DOORBELL_CLIENT_ALLOWED_ORIGINS", "https://a.test https://b.test")
        .env("DOORBELL_CHANNEL_NAMESPACES", "mail chat");
    let gateway = Gateway::launch(doorbell, "serve");

    // A secret that looks like a number is still text.
    let token = token::Key::Hmac("007").sign("HS256", &json!({"sub": "a", "channels": ["chat:1"]}));
    let upgrade = gateway.upgrade(&format!("/notify?token={token}"));
    gateway.assert_reaches(
        "chat:1",
        &mut upgrade.header("Origin", "https://b.test").open().connected(),
    );
}

#[test]
fn zero_means_the_default() {
    let gateway = Gateway::with(json!({"client.ping_interval": "0s", "client.queue_max_size": 0}));
    let mut client = gateway.connect("ann");
    assert_eq!(client.connect["ping"], 25);
    gateway.assert_reaches("#ann", &mut client);
}

#[test]
fn bad_value_is_refused_by_name() {
    for (line, key) in [
        ("http_server.port = 70000", "http_server.port"),
        ("http_server.address = 'not an address'", "http_server.address"),
        ("client.ping_interval = 'soon'", "client.ping_interval"),
        ("client.pong_timeout = '25s'", "client.pong_timeout"),
        ("client.token.rsa_public_key = 'not PEM'", "client.token.rsa_public_key"),
        ("client.token.ecdsa_public_key = 'not PEM'", "client.token.ecdsa_public_key"),
        ("channel.namespaces = [{name = 'a b'}]", "channel.namespaces"),
        ("bus.url = 'amqp://127.0.0.1'", "bus.url"),
        ("bus = {url = 'nats://127.0.0.1', subject = 'a b'}", "bus.subject"),
        ("log.level = 'loud'", "log.level"),
    ] {
        assert_contains(&refusal(line), key);
    }
}

#[test]
fn syntax_error_names_the_file_and_line() {
    for (name, text) in [("c.toml", "\n[client"), ("c.json", "{\n]"), ("c.yaml", "a: 1\nb: ]")] {
        let complaint = Doorbell::new().file(name, text).fail(&format!("check --config {name}"));
        assert_contains(&complaint, name);
        assert_contains(&complaint, "line 2");
    }
}

/// Valid with no file.
pub fn doorbell() -> Doorbell {
    Doorbell::new().env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
}

/// What `check` says of a TOML file that it must refuse.
#[track_caller]
pub fn refusal(text: &str) -> String {
    doorbell().file("doorbell.toml", text).fail("check")
}

fn serve(doorbell: Doorbell, name: &str, text: &str) -> Gateway {
    let doorbell = doorbell.file(name, &text.replace("SECRET", token::SECRET));
    Gateway::launch(doorbell, &format!("serve --config {name} --address 127.0.0.1 --port 0"))
}

#[test]
fn placeholder_never_stands_in_for_its_variable() {
    let config = "[client.token]\nhmac_secret_key = \"${DOORBELL_VAR_SECRET}\"";
    let doorbell = || Doorbell::new().file("doorbell.toml", config);
    for unset in [doorbell(), doorbell().env("DOORBELL_VAR_SECRET", "")] {
        assert_contains(
            &unset.fail("check"),
            "\"DOORBELL_VAR_SECRET\" is used, but is empty or not set",
        );
    }
    let gateway = Gateway::launch(
        doorbell().env("DOORBELL_VAR_SECRET", token::SECRET),
        "serve -a 127.0.0.1 -p 0",
    );
    gateway.connect("ann");
}
