//! Centrifugo's forms of the command line.

use crate::config::doorbell;
use crate::support::*;

#[test]
fn genconfig_checkconfig_gentoken_and_no_command_work_together() {
    for flag in ["", "-c a.yaml", "-c a.toml"] {
        let doorbell = Doorbell::new();
        doorbell.run(&format!("genconfig {flag}"));
        assert_eq!(doorbell.run(&format!("checkconfig {flag}")).stderr(), "");
        let printed = doorbell.run(&format!("gentoken -u ann -t 600 {flag}")).stdout();
        let token = printed.lines().last().unwrap();
        let claims = token::claims(token);
        assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 600);
        let verdict = doorbell.run(&format!("checktoken {token} {flag}")).stdout();
        assert_contains(&verdict, "valid for the user \"ann\"");
        let forged = doorbell.fail(&format!("checktoken {} {flag}", token::of("ann")));
        assert_contains(&forged, "no configured key made its signature");

        let gateway = Gateway::launch(doorbell, &format!("-a 127.0.0.1 -p 0 {flag}"));
        assert_eq!(gateway.open(token).connected().channels(), ["#ann"]);
    }
}

#[test]
fn config_json_is_found_only_by_centrifugos_forms() {
    let doorbell = doorbell().file("config.json", r#"{"database": "another program's"}"#);
    doorbell.run("check");
    assert_contains(&doorbell.fail("checkconfig"), "database");
    assert_contains(&doorbell.file("doorbell.toml", "").fail("checkconfig"), "choose one of");
}

#[test]
fn version_is_a_command_too() {
    let version = format!("doorbell {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(Doorbell::new().run("version").stdout(), version);
}

#[test]
fn gensubtoken_signs_with_the_subscriptions_own_secret() {
    let keys = json!({"enabled": true, "hmac_secret_key": "another secret"});
    let gateway = Gateway::with(json!({"client.subscription_token": keys}));
    let token = gateway.doorbell.run("gensubtoken -u ann -s $news -t -1 -q").stdout();
    assert_eq!(token::claims(&token).get("exp"), None);
    let mut ann = Sdk::sign_in(&gateway, "ann");
    ann.send("subscribe", json!({"channel": "$news", "token": token})).result("subscribe");
    ann.assert_hears(&gateway, "$news");
}

#[test]
fn checktoken_fetches_a_providers_keys() {
    let (provider, key) = (Backend::start(), token::Key::ed25519());
    let token = key.sign_under(&json!({"alg": "EdDSA", "kid": "a"}), &json!({"sub": "ann"}));
    let (doorbell, url) = (Doorbell::new(), provider.url("/keys"));
    let mut check =
        doorbell.spawn(&format!("checktoken {token} --client.token.jwks_public_endpoint {url}"));
    provider.expect("/keys").answer(json!({"keys": [key.jwk("a")]}));
    assert!(check.wait().success());
    assert_contains(&check.stdout(), "\"ann\", with no expiry");
}

#[test]
fn key_is_a_flag_that_beats_the_environment_and_outlasts_a_reload() {
    let doorbell = doorbell().env("DOORBELL_CLIENT_PING_INTERVAL", "18s");
    let flags = "--http_server.address 127.0.0.1 --prometheus.enabled --http_server.port=0 \
        --client.ping_interval 19s --admin.enabled";
    let gateway = Gateway::launch(doorbell, flags);
    assert_contains(&gateway.process.wait_for_log("unsupported key"), "admin.enabled");
    gateway.process.signal(rustix::process::Signal::HUP);
    gateway.process.wait_for_log("reloaded the configuration");
    assert_eq!(gateway.connect("ann").connect["ping"], 19);
    assert_eq!(gateway.status("/metrics"), 200);
}

#[test]
fn flag_may_be_a_switch_a_list_or_an_entry_of_a_map() {
    let command = r#"--client.insecure check --print --client.allowed_origins=["*"]
        --proxies [{"name":"a"}] --rpc.proxy.http.static_headers.X-Key=a"#;
    let printed: Value = serde_json::from_str(&doorbell().run(command).stdout()).unwrap();
    assert_eq!(printed["client"]["insecure"], true);
    assert_eq!(printed["client"]["allowed_origins"], json!(["*"]));
    assert_eq!(printed["proxies"][0]["name"], "a");
    assert_eq!(printed["rpc"]["proxy"]["http"]["static_headers"], json!({"X-Key": "(hidden)"}));
}

#[test]
fn flag_that_sets_nothing_is_refused() {
    for (command, complaint) in [
        ("check --client.token.audiance=a", "did you mean client.token.audience?"),
        ("check --http_api.key --print", "http_api.key: invalid type"),
        ("check --client.token.audience=", "--client.token.audience has an empty value"),
        ("check --log.level=info --log.level.x=1", "--log.level.x names no key"),
        ("init --log.level=debug", "does not take --log.level"),
    ] {
        assert_contains(&doorbell().fail(command), complaint);
    }
}
