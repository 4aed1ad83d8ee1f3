//! Values that would not mean what their author meant.

use crate::config::{doorbell, refusal};
use crate::support::*;

const SECRET_VARIABLE: &str = "DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY";

#[test]
fn placeholder_of_another_tool_is_refused_by_name() {
    for placeholder in [
        "${TOKEN_SECRET}",
        "${TOKEN_SECRET:-fallback}",
        "salt-${TOKEN_SECRET}",
        "$TOKEN_SECRET",
        "$(TOKEN_SECRET)",
        "%TOKEN_SECRET%",
        "{{ TOKEN_SECRET }}",
        "${{ secrets.TOKEN_SECRET }}",
        "$DOORBELL_VAR_TOKEN_SECRET",
    ] {
        let text = format!("client.token.hmac_secret_key = '{placeholder}'");
        let in_file = Doorbell::new().file("doorbell.toml", &text);
        for doorbell in [in_file, Doorbell::new().env(SECRET_VARIABLE, placeholder)] {
            let complaint = doorbell.env("TOKEN_SECRET", token::SECRET).fail("check");
            assert_contains(&complaint, "client.token.hmac_secret_key: nothing has replaced");
            assert_contains(&complaint, "TOKEN_SECRET");
        }
    }
    assert_contains(&refusal("rpc.proxy.http.static_headers.X-Key = 'Bearer ${KEY}'"), "\"KEY\"");
    assert_contains(&refusal("http_server.tls.ticket_keys = ['${KEY}']"), "\"KEY\"");
    let tagged = doorbell().file("c.yaml", "http_api:\n  key: !env API_KEY");
    assert_contains(&tagged.fail("check -c c.yaml"), "line 2 has a tag");
}

#[test]
fn text_that_only_looks_like_a_placeholder_is_kept() {
    let text = "ingest = [{name = 'mail', key = 'a$B{c}%D%', channel = '${user}'}]\n\
        client.token.hmac_secret_key = '${DOORBELL_VAR_SECRET}'";
    let doorbell = Doorbell::new().file("doorbell.toml", text).env("DOORBELL_VAR_SECRET", "${ODD}");
    assert_signs_in(doorbell, "doorbell.toml", "${ODD}");
}

#[test]
fn secret_with_a_line_end_is_refused_and_not_shown() {
    for (name, key) in [
        (SECRET_VARIABLE, "client.token.hmac_secret_key"),
        ("DOORBELL_HTTP_API_KEY", "http_api.key"),
        ("DOORBELL_ENGINE_REDIS_PASSWORD", "engine.redis.password"),
        ("DOORBELL_VAR_KEY", "grpc_api.key"),
    ] {
        for secret in ["swordfish\n", "swordfish\r\n", "swordfish "] {
            let doorbell = doorbell()
                .file("doorbell.toml", "grpc_api.key = '${DOORBELL_VAR_KEY}'")
                .env("DOORBELL_VAR_KEY", "sound");
            let complaint = doorbell.env(name, secret).fail("check");
            assert_contains(&complaint, &format!("{key}: it has a line end or a space"));
            assert!(!complaint.contains("swordfish"), "{complaint}");
        }
    }
    let inside = doorbell()
        .env("DOORBELL_BUS_URL", "redis://:${DOORBELL_VAR_PASSWORD}@127.0.0.1")
        .env("DOORBELL_VAR_PASSWORD", "swordfish\n");
    assert_contains(&inside.fail("check"), "\"DOORBELL_VAR_PASSWORD\" has a line end");
}

#[test]
fn line_end_after_any_other_value_is_dropped() {
    let doorbell = doorbell()
        .env("DOORBELL_CLIENT_TOKEN_AUDIENCE", "mail\n")
        .env("DOORBELL_LOG_LEVEL", "info\r\n");
    let gateway = Gateway::launch(doorbell, "serve -a 127.0.0.1 -p 0");
    gateway.open(&token::with(json!({"sub": "ann", "aud": "mail"}))).connected();
}

#[test]
fn yaml_secret_that_looks_like_a_number_is_kept_as_typed() {
    for secret in ["00417733", "12345678901234567890123456789012", "0x1F", "+5", "1.50", "12e345"] {
        let text = format!("client:\n  channel_limit: 5\n  token:\n    hmac_secret_key: {secret}");
        assert_signs_in(Doorbell::new().file("c.yaml", &text), "c.yaml", secret);
    }
}

#[test]
fn number_for_a_text_in_toml_or_json_must_be_quoted() {
    assert_contains(
        &refusal("http_api.key = 0x00ff"),
        "http_api.key: expected text; put it in quotes",
    );
    let json =
        doorbell().file("c.json", r#"{"http_api": {"key": 12345678901234567890123456789012}}"#);
    assert_contains(&json.fail("check -c c.json"), "put it in quotes");
}

#[test]
fn option_in_a_broker_url_is_refused_by_name() {
    let consumer = |keys| format!("consumers = [{{name = 'a', enabled = true, {keys}}}]");
    let engine = |url| format!("engine = {{type = 'redis', redis.address = '{url}'}}");
    for (text, complaint) in [
        (engine("redis://:swordfish@127.0.0.1?tls=true"), "option \"tls\""),
        (engine("127.0.0.1:6379?db=2"), "option \"db\""),
        (engine("redis://127.0.0.1?tls_enabled=maybe"), "tls_enabled must be"),
        (engine("redis+sentinel://127.0.0.1"), "sentinel_master_name"),
        (engine("redis://ann:12?swordfish@127.0.0.1"), "%3F"),
        ("bus.url = 'redis://127.0.0.1?ssl=true'".into(), "option \"ssl\""),
        ("bus.url = 'nats://127.0.0.1?tls=true'".into(), "option \"tls\""),
        (
            consumer(
                "type = 'redis_stream', redis_stream = {streams = ['a'], consumer_group = 'a', address = 'redis://127.0.0.1?ssl=1'}",
            ),
            "option \"ssl\"",
        ),
        (
            consumer(
                "type = 'nats_jetstream', nats_jetstream = {stream_name = 'a', durable_consumer_name = 'a', url = 'nats://127.0.0.1?tls=1'}",
            ),
            "option \"tls\"",
        ),
    ] {
        let refusal = refusal(&text);
        assert_contains(&refusal, complaint);
        assert!(!refusal.contains("swordfish"), "{refusal}");
    }
}

#[test]
fn value_beyond_its_limit_is_refused_with_the_limit() {
    for (line, limit) in [
        ("channel.without_namespace.history_ttl = '9223372036854775807s'", "10years"),
        ("channel.history_meta_ttl = '11y'", "10years"),
        ("shutdown.timeout = '9223372036854775807s'", "10years"),
        ("rpc.proxy.timeout = '1ns'", "1ms"),
        ("limits.payload_size = 9223372036854775807", "1073741824"),
        ("limits.history_bytes = 9223372036854775807", "17592186044416"),
        ("client.connection_limit = -1", "4294967295"),
        ("client.token.hmac_previous_secret_key_valid_until = 1798552800000", "9999999999"),
        ("runtime.workers = 1025", "1024"),
        ("runtime.reactors = 65", "64"),
    ] {
        let complaint = refusal(line);
        assert_contains(&complaint, line.split(' ').next().unwrap());
        assert_contains(&complaint, limit);
    }
}

#[test]
fn node_works_with_durations_and_sizes_at_their_limits() {
    assert_works_at_the_limits(json!({}));
}

crate::on_both_brokers!(engine_works_with_durations_and_sizes_at_their_limits);

fn engine_works_with_durations_and_sizes_at_their_limits(kind: BrokerKind) {
    let broker = crate::engine::store(kind);
    assert_works_at_the_limits(crate::engine::engine_at(kind, broker.address));
}

#[test]
fn check_and_serve_warn_of_a_jwks_without_an_audience() {
    let provider = Backend::start();
    for section in ["client.token", "client.subscription_token"] {
        let with = |line: &str| {
            let url = provider.url("/keys");
            let text = format!("[{section}]\njwks_public_endpoint = '{url}'\n{line}");
            doorbell()
                .env("DOORBELL_CLIENT_SUBSCRIPTION_TOKEN_ENABLED", "true")
                .file("doorbell.toml", &text)
        };
        let warning = format!("without {section}.audience");
        assert_contains(&with("").run("check").stderr(), &warning);
        Gateway::launch(with(""), "serve -a 127.0.0.1 -p 0").process.wait_for_log(&warning);
        for line in ["audience = 'mail'", "audience_regex = 'mail'"] {
            assert_eq!(with(line).run("check").stderr(), "");
        }
    }
}

#[test]
fn check_warns_of_a_protection_that_is_only_half_set() {
    for (line, warning) in [
        ("http_server.tls.cert_pem = 'a.pem'", "in the clear"),
        ("http_server.internal_address = '127.0.0.1'", "the API is on the public port"),
        ("client.proxy.connect.endpoint = 'http://127.0.0.1'", "client.proxy.connect.enabled"),
        ("channel.without_namespace.subscribe_proxy_name = 'a'", "its subscribe_proxy_enabled"),
        ("engine.redis.address = '127.0.0.1:1'", "without engine.type"),
    ] {
        assert_contains(&doorbell().file("doorbell.toml", line).run("check").stderr(), warning);
    }
}

#[test]
fn check_names_an_origin_that_no_page_can_have() {
    let check = |origin: &str| {
        let line = format!("client.allowed_origins = ['{origin}']");
        doorbell().file("doorbell.toml", &line).run("check").stderr()
    };
    for (origin, flaw) in [
        ("mail.example", "it has no scheme"),
        ("https://mail.example/inbox", "an origin has no path"),
        ("wss://mail.example", "it is the page's"),
        ("*.example:443", "a browser leaves out the default port"),
        ("https://mail.example/*", "an origin has no path"),
        ("https://a.example,https://b.example", "each entry is one origin"),
        ("https://{a,b.example", "a '{' is not closed"),
        ("https://bücher.example", "a browser sends such a name in its xn-- form"),
    ] {
        assert_contains(&check(origin), &format!("no page can match {origin:?}: {flaw}"));
    }
    for origin in ["*", "*.example", "https://a.example:443/", "http://[::1]:*", "file://", "null"]
    {
        assert_eq!(check(origin), "", "{origin}");
    }
}

#[test]
fn check_names_the_variables_of_a_dotenv_that_is_not_in_force() {
    let text =
        "\u{feff}export CENTRIFUGO_HTTP_API_KEY=swordfish\r\n# DOORBELL_BUS_URL=a\r\nPORT=1\r\n";
    let doorbell = doorbell().file(".env", text);
    let warning = doorbell.run("check").stderr();
    assert_contains(
        &warning,
        r#".env is not read, and the environment lacks its ["CENTRIFUGO_HTTP_API_KEY"]"#,
    );
    assert!(!warning.contains("swordfish"));
    assert_eq!(doorbell.env("CENTRIFUGO_HTTP_API_KEY", "swordfish").run("check").stderr(), "");
}

#[test]
fn log_level_is_read_as_centrifugo_reads_it() {
    for (given, level) in [("INFO", "info"), ("Warn", "warn"), ("fatal", "error")] {
        let printed = doorbell().env("CENTRIFUGO_LOG_LEVEL", given).run("check --print").stdout();
        assert_contains(&printed, &format!(r#""level": "{level}""#));
    }
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn redis_takes_a_tcp_address_and_a_prefix_with_a_colon() {
    let broker = crate::engine::store(BrokerKind::Redis);
    let mut settings = crate::engine::engine_at(BrokerKind::Redis, broker.address);
    settings["engine.redis.address"] = format!("tcp://{}", broker.address).into();
    settings["engine.redis.prefix"] = "mail:push".into();
    let [one, other] = [(); 2].map(|()| Gateway::with(settings.clone()));
    [&one, &other].into_iter().for_each(Gateway::wait_until_ready);
    one.assert_reaches("#ann", &mut other.connect("ann"));
}

#[test]
fn health_and_metrics_move_to_their_prefixes() {
    let gateway = Gateway::with(json!({
        "health.handler_prefix": "/api",
        "prometheus": {"enabled": true, "handler_prefix": "/internal/metrics"},
    }));
    let statuses =
        ["/api", "/internal/metrics", "/health", "/metrics"].map(|it| gateway.status(it));
    assert_eq!(statuses, [200, 200, 404, 404]);
    for (path, complaint) in [
        ("/ready", "another route"),
        ("/connection/websocket", "another route"),
        ("/metrics", "must differ"),
        ("/{a}", "must be a path"),
    ] {
        assert_contains(&refusal(&format!("health.handler_prefix = '{path}'")), complaint);
    }
    // A route that is off has no claim to its usual path.
    for path in ["/socket.io", "/connection/init"] {
        assert_eq!(Gateway::with(json!({"health.handler_prefix": path})).status(path), 200);
    }
}

fn assert_works_at_the_limits(mut settings: Value) {
    let durations = "channel.history_meta_ttl channel.without_namespace.history_ttl \
        client.ping_interval client.stale_close_delay client.expired_close_delay \
        client.expired_sub_close_delay client.max_age limits.handshake_timeout \
        limits.message_timeout limits.fanout_timeout limits.refresh_outage shutdown.timeout";
    let sizes = "channel.without_namespace.history_size client.queue_max_size limits.header_size \
        limits.request_body_size limits.payload_size limits.socket_send_buffer runtime.queue_size \
        uni_websocket.message_size_limit uni_websocket.decompressed_message_size_limit";
    let budgets = "limits.partial_input_bytes limits.unsent_bytes limits.kernel_tcp_bytes \
        limits.history_bytes limits.pending_event_bytes limits.fanout_min_rate \
        limits.stranger_bytes limits.reply_bytes";
    let counts = "client.channel_limit client.connection_limit client.user_connection_limit \
        client.connection_rate_limit client.history_max_publication_limit notify.resync_rate \
        client.recovery_max_publication_limit limits.message_rate limits.address_connection_limit \
        limits.revocations limits.webhook_calls limits.user_message_rate upgrade.drain_rate";
    for (keys, limit) in [
        (durations, json!("10y")),
        (sizes, json!(1 << 30)),
        (budgets, json!(16_u64 << 40)),
        (counts, json!(u32::MAX)),
    ] {
        keys.split_whitespace().for_each(|key| settings[key] = limit.clone());
    }
    let mut gateway = Gateway::with(settings);
    gateway.wait_until_ready();
    let mut ann = gateway.connect("ann");
    gateway.publish("#ann", 1);
    assert_eq!(ann.data(), 1);
    let history = gateway.api("history", json!({"channel": "#ann", "limit": -1}));
    assert_eq!(history["result"]["publications"][0]["data"], 1);
    drop(ann);
    gateway.wait_for_metric("doorbell_connections", 0);
    gateway.process.signal(rustix::process::Signal::TERM);
    assert!(gateway.process.wait().success());
}

fn assert_signs_in(doorbell: Doorbell, file: &str, secret: &'static str) {
    let gateway = Gateway::launch(doorbell, &format!("serve -c {file} -a 127.0.0.1 -p 0"));
    gateway.open(&token::Key::Hmac(secret).sign("HS256", &json!({"sub": "ann"}))).connected();
}
