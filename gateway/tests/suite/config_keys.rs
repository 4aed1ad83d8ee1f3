//! Keys and variables that Doorbell does not have.

use crate::config::{doorbell, refusal};
use crate::support::*;

#[test]
fn unknown_key_is_refused_and_the_nearest_is_named() {
    for (line, meant) in [
        ("http_server.tls.enabeld = true", "http_server.tls.enabled"),
        ("http_server.tsl.enabled = true", "http_server.tls.enabled"),
        ("http_server.internalPort = 9000", "http_server.internal_port"),
        ("client.token.audiance = 'mail'", "client.token.audience"),
        ("client.token.audiance = ''", "client.token.audience"),
        ("client.token.jwks_public_endpont = 'a'", "client.token.jwks_public_endpoint"),
        ("client.audience = 'mail'", "client.token.audience"),
        ("token.audience = 'mail'", "client.token.audience"),
        ("Client.token.audience = 'mail'", "client.token.audience"),
        ("admin.pasword = 'a'", "admin.password"),
        ("websocket.enabled = false", "websocket.disabled"),
    ] {
        let key = line.split(' ').next().unwrap();
        assert_contains(&refusal(line), &format!("{key:?}; did you mean {meant}?"));
    }
    let complaint = refusal("channel.namespaces = [{name = 'mail', chanel_regex = 'a'}]");
    assert_contains(&complaint, "did you mean channel.namespaces[].channel_regex?");
}

#[test]
fn no_command_runs_on_an_unknown_key() {
    let doorbell = doorbell().file("doorbell.toml", "client.token.audiance = 'mail'");
    for command in ["serve -a 127.0.0.1 -p 0", "token ann"] {
        assert_contains(&doorbell.fail(command), "client.token.audiance");
    }
}

#[test]
fn key_that_is_near_to_none_is_refused_without_a_hint() {
    for (line, key) in [
        ("colour = 'red'", "colour"),
        ("[extras]", "extras"),
        ("client.token.enabled = false", "client.token.enabled"),
        ("channel.proxy.publish.enabled = true", "channel.proxy.publish.enabled"),
        ("proxies = [{name = 'a', enabled = false}]", "proxies[0].enabled"),
    ] {
        assert_contains(&refusal(line), &format!("{key:?}; neither Doorbell nor Centrifugo 6"));
    }
}

#[test]
fn every_key_of_an_earlier_centrifugo_is_refused_at_once_with_its_new_name() {
    let keys = [
        ("tls = true", "http_server.tls.enabled"),
        ("tls_cert = 'a.pem'", "http_server.tls.cert_pem"),
        ("api_key = 'k'", "http_api.key"),
        ("token_hmac_secret_key = 's'", "client.token.hmac_secret_key"),
        ("engine = 'redis'", "engine.type"),
        ("redis_address = 'a:1'", "engine.redis.address"),
        ("prometheus = true", "prometheus.enabled"),
        ("admin = true", "admin.enabled"),
        ("allowed_origins = ['*']", "client.allowed_origins"),
        ("history_size = 5", "channel.without_namespace.history_size"),
        ("proxy_connect_endpoint = 'a'", "client.proxy.connect.endpoint"),
        ("namespaces = [{proxy_publish = true}]", "channel.namespaces[].publish_proxy_enabled"),
    ];
    let complaint = refusal(&keys.map(|(line, _)| line).join("\n"));
    keys.iter().for_each(|(_, new)| assert_contains(&complaint, &format!("did you mean {new}?")));
}

#[test]
fn subscription_type_other_than_stream_is_refused() {
    let namespace =
        |kind| format!("channel.namespaces = [{{name = 'ab', subscription_type = '{kind}'}}]");
    for kind in ["map", "map_users", "shared_poll"] {
        assert_contains(&refusal(&namespace(kind)), "subscription_type\" is not supported");
    }
    doorbell().file("doorbell.toml", &namespace("stream")).run("check");
}

#[test]
fn variable_that_is_like_a_key_is_refused() {
    for (name, value, hint) in [
        ("DOORBELL_BUS_SUBJCT", "mail", "DOORBELL_BUS_SUBJECT"),
        ("DOORBELL_HTTP_SERVER_TLS_ENABLE", "true", "DOORBELL_HTTP_SERVER_TLS_ENABLED"),
        ("DOORBELL_CLIENT__TOKEN__AUDIENCE", "mail", "DOORBELL_CLIENT_TOKEN_AUDIENCE"),
        ("DOORBELL_CLIENT_TOKEN_AUD", "mail", "whole path"),
        ("DOORBELL_HMAC_SECRET_KEY", "s", "whole path"),
        ("DOORBELL_CHANNEL_NAMESPACES_MAIL_PRESENSE", "true", "channel.namespaces[].presence"),
        ("DOORBELL_CHANNEL_NAMESPACES_MIAL_CHANNEL_REGEX", "a", "no item of the list"),
        ("CENTRIFUGO_CHANNEL_NAMESPACES_MAIL_SUBSCRIPTION_TYPE", "map", "not supported"),
        ("CENTRIFUGO_ENGINE", "redis", "CENTRIFUGO_ENGINE_TYPE"),
        ("CENTRIFUGO_BROKER", "nats", "broker.enabled"),
        ("CENTRIFUGO_REDIS_ADDRESS", "a:1", "CENTRIFUGO_ENGINE_REDIS_ADDRESS"),
        ("CENTRIFUGO_PORT", "9000", "CENTRIFUGO_HTTP_SERVER_PORT"),
    ] {
        let doorbell = doorbell().env("DOORBELL_CHANNEL_NAMESPACES", "mail").env(name, value);
        let complaint = doorbell.fail("check");
        assert_contains(&complaint, &format!("{name:?}"));
        assert_contains(&complaint, hint);
    }
}

#[test]
fn variable_of_kubernetes_or_of_another_program_is_only_a_warning() {
    let variables = [
        ("DOORBELL_PORT", "tcp://127.0.0.1:8000"),
        ("DOORBELL_PORT_8000_TCP_ADDR", "127.0.0.1"),
        ("DOORBELL_SERVICE_HOST", "127.0.0.1"),
        ("DOORBELL_HTTP_SERVICE_PORT", "8000"),
        ("DOORBELL_INTERNAL_PORT", "tcp://127.0.0.1:9000"),
        ("CENTRIFUGO_REDIS_SERVICE_PORT_REDIS", "6379"),
        ("DOORBELL_URL", "http://127.0.0.1"),
        ("DOORBELL_VERSION", "1"),
        ("DOORBELL_CLIENT_ID", "mail"),
        ("CENTRIFUGO_API_KEY", API_KEY),
    ];
    let doorbell = doorbell().env("DOORBELL_HTTP_API_KEY", API_KEY);
    let doorbell =
        variables.iter().fold(doorbell, |doorbell, (name, value)| doorbell.env(name, value));
    let warnings = doorbell.run("check").stderr();
    for (name, _) in variables {
        assert_contains(&warnings, &format!("warning: ignoring the variable {name:?}"));
    }
}

#[test]
fn repeated_key_is_refused_in_every_format() {
    for (name, text) in [
        ("c.json", r#"{"client": {"token": {"audience": "mail"}}, "client": {}}"#),
        ("c.yaml", "client: {token: {audience: mail}}\nclient: {}"),
        ("c.toml", "[client]\ntoken.audience = 'mail'\n[client]"),
    ] {
        assert_contains(&doorbell().file(name, text).fail(&format!("check -c {name}")), "line");
    }
}

#[test]
fn yaml_merge_key_brings_its_keys_along() {
    let text = "channel:\n  without_namespace: &kept {history_size: 5, history_ttl: 1h}\n  \
        namespaces:\n    - {<<: *kept, name: mail, history_size: 1}";
    let doorbell = doorbell().env("DOORBELL_HTTP_API_KEY", API_KEY).file("c.yaml", text);
    let gateway = Gateway::launch(doorbell, "serve -c c.yaml -a 127.0.0.1 -p 0");
    (1..=2).for_each(|data| gateway.publish("mail:a", data));
    let history = gateway.api("history", json!({"channel": "mail:a", "limit": 5}));
    assert_eq!(history["result"]["publications"], json!([{"data": 2, "offset": 2}]));
}
