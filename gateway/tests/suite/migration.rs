//! A Centrifugo v6 configuration, taken as it is.

use crate::support::*;

const CONFIG: &str = r#"{
  "http_server": {"port": 8000},
  "log": {"level": "info"},
  "engine": {"type": "memory"},
  "admin": {"enabled": true, "password": "admin-password", "secret": "admin-secret"},
  "usage_stats": {"disabled": true},
  "health": {"enabled": true},
  "prometheus": {"enabled": true},
  "websocket": {"handler_prefix": "/ws", "use_write_buffer_pool": true},
  "client": {
    "allowed_origins": ["https://*.mail.test"],
    "concurrency": 8,
    "subscribe_to_user_personal_channel": {"enabled": true, "personal_channel_namespace": "personal"}
  },
  "channel": {
    "namespaces": [
      {"name": "personal", "history_size": 300, "history_ttl": "600s", "force_recovery": true},
      {"name": "chat-room", "presence": true, "allowed_delta_types": ["fossil"]}
    ]
  },
  "rpc": {
    "without_namespace": {"proxy_enabled": true},
    "proxy": {"timeout": "20s", "http": {"static_headers": {"X-Key": "key ${CENTRIFUGO_VAR_KEY}"}}}
  },
  "proxies": [{"name": "spare", "http": {"static_headers": [{"key": "X-App", "value": "bell"}]}}],
  "consumers": [{"name": "events", "enabled": false, "type": "kafka"}]
}"#;

#[test]
fn file_and_variables_start_the_gateway() {
    let backend = Backend::start();
    let doorbell = configured(&backend)
        .env("CENTRIFUGO_HTTP_API_KEY", API_KEY)
        .env("CENTRIFUGO_CHANNEL_NAMESPACES_CHAT_ROOM_ALLOW_SUBSCRIBE_FOR_CLIENT", "true");
    let gateway =
        Gateway::launch(doorbell, "serve --config config.json --address 127.0.0.1 --port 0");
    let mut ann = Sdk::over(gateway.upgrade("/ws").header("Origin", "https://eu.mail.test").open());
    let connect = ann.call("connect", json!({"token": token::of("ann")}));
    assert_eq!(connect["subs"]["personal:#ann"]["recoverable"], true);
    ann.assert_hears(&gateway, "personal:#ann");
    ann.subscribe("chat-room:1");
    ann.send("rpc", json!({"method": "any"}));
    assert_eq!(backend.expect("/rpc").header("x-key"), Some("key from the environment"));
}

#[test]
fn negative_limits_are_no_limits_and_init_answers() {
    let gateway = Gateway::with(json!({
        "client": {"pong_timeout": "-1s", "ping_interval": "100ms", "channel_limit": -1},
        "channel.without_namespace.allow_subscribe_for_client": true,
        "init.enabled": true,
    }));
    assert_eq!(http().get(gateway.url("/connection/init")).send().unwrap().text().unwrap(), "{}");
    let mut ann = Sdk::sign_in(&gateway, "ann");
    assert!(ann.connect["pong"].is_null());
    (0..3).for_each(|_| assert_eq!(ann.message(), json!({})));
    ann.client.send("{}");
    (0..200).for_each(|n| _ = ann.send("subscribe", json!({"channel": format!(":{n}")})));
    let replies = std::iter::repeat_with(|| ann.message()).filter(|it| it["id"].is_u64());
    assert!(replies.take(200).all(|reply| reply["subscribe"].is_object()));
}

#[test]
fn a_name_with_a_hash_is_ordinary_once_personal_channels_have_a_namespace() {
    let open = json!({"allow_subscribe_for_client": true});
    for (namespace, code) in [(Value::Null, 103), (json!("personal"), 0)] {
        let gateway = Gateway::with(json!({
            "channel": {"without_namespace": open, "namespaces": [{"name": "personal"}]},
            "client.subscribe_to_user_personal_channel.personal_channel_namespace": namespace,
        }));
        assert_eq!(
            Sdk::sign_in(&gateway, "ann").code("subscribe", json!({"channel": "#general"})),
            code
        );
    }
}

#[test]
fn check_names_each_key_that_is_not_supported_and_no_value() {
    let doorbell = configured(&Backend::start()).env("CENTRIFUGO_SWAGGER_ENABLED", "true");
    let warnings = doorbell.run("check --config config.json").stderr();
    for key in [
        "admin.enabled",
        "admin.password",
        "health.enabled",
        "usage_stats.disabled",
        "websocket.use_write_buffer_pool",
        "CENTRIFUGO_SWAGGER_ENABLED",
    ] {
        assert_contains(&warnings, &format!("{key:?}"));
    }
    assert!(!warnings.contains("admin-password"), "{warnings}");
}

#[test]
fn key_whose_loss_would_widen_access_or_lose_events_is_refused() {
    let doorbell = || Doorbell::new().env("CENTRIFUGO_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET);
    let file = |text| doorbell().file("doorbell.toml", text);
    for (doorbell, key) in [
        (file("consumers = [{name = 'a', type = 'aws_sqs', enabled = true}]"), "\"aws_sqs\""),
        (file("channel.without_namespace.subscribe_cel = 'user == 1'"), "subscribe_cel"),
        (
            file("channel.without_namespace.subscribe_stream_proxy_enabled = true"),
            "subscribe_stream",
        ),
        (file("http_server.tls_autocert.enabled = true"), "tls_autocert"),
        (file("controller.enabled = true"), "controller.enabled"),
        (file("token_audience = 'mail'"), "token_audience"),
        (
            file("client.proxy.connect = {enabled = true, endpoint = 'localhost/a'}"),
            "grpc://HOST:PORT",
        ),
        (doorbell().env("CENTRIFUGO_BROKER_ENABLED", "true"), "CENTRIFUGO_BROKER_ENABLED"),
    ] {
        for command in ["check", "serve --address 127.0.0.1 --port 0"] {
            assert_contains(&doorbell.fail(command), key);
        }
    }
}

fn configured(backend: &Backend) -> Doorbell {
    Doorbell::new()
        .file("config.json", CONFIG)
        .env("CENTRIFUGO_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
        .env("CENTRIFUGO_VAR_KEY", "from the environment")
        .env("CENTRIFUGO_RPC_PROXY_ENDPOINT", &backend.url("/rpc"))
}
