//! The commands `init`, `check`, `token`, `serve`, `completions` and `man`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

const SERVE: &str = "serve --config doorbell.toml --address 127.0.0.1 --port 0";

#[test]
fn init_check_token_and_serve_work_together() {
    let doorbell = Doorbell::new();
    doorbell.run("init");
    let check = doorbell.run("check --config doorbell.toml");
    assert!(!check.stderr().contains("unknown"), "{}", check.stderr());

    let command = "token ann --config doorbell.toml --ttl 2h --channel news --channel sport";
    let token = doorbell.run(command).stdout();
    let lifetime = token::claims(token.trim())["exp"].as_u64().unwrap() - token::now();
    assert!((7100..=7200).contains(&lifetime), "{lifetime}");

    let gateway = Gateway::launch(doorbell, SERVE);
    assert_eq!(gateway.open(token.trim()).connected().channels(), ["#ann", "news", "sport"]);
}

#[test]
fn init_writes_fresh_secrets_for_the_owners_eyes() {
    let doorbell = Doorbell::new();
    let [first, second] = ["a.toml", "b.toml"].map(|name| {
        doorbell.run(&format!("init --config {name}"));
        assert_eq!(fs::metadata(doorbell.path(name)).unwrap().permissions().mode() & 0o077, 0);
        fs::read_to_string(doorbell.path(name)).unwrap()
    });
    let differing = first.lines().zip(second.lines()).filter(|(a, b)| a != b && a.contains("key"));
    assert_eq!(differing.count(), 2, "the token secret and the API key");
}

#[test]
fn check_prints_the_settings_in_force_and_no_secret() {
    let text = "http_api.keys = [{name = 'a', key = 'swordfish'}]\n\
        bus.url = 'redis://:swordfish@127.0.0.1'\n\
        rpc.proxy.http.static_headers.X-Key = 'swordfish'\n\
        http_server.tls.cert_pem = '-----BEGIN PRIVATE KEY----- swordfish'";
    let doorbell = Doorbell::new()
        .file("doorbell.toml", text)
        .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", "swordfish")
        .env("DOORBELL_CLIENT_PING_INTERVAL", "17s");
    let printed = doorbell.run("check --print").stdout();
    assert!(!printed.contains("swordfish"), "{printed}");
    let settings: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(settings["client"]["ping_interval"], "17s");
    assert_eq!(settings["http_server"]["port"], 8000);
    let api = &settings["http_api"];
    assert_eq!([&api["key"], &api["keys"][0]["key"]], ["", "(hidden)"]);
    assert_eq!(settings["websocket"].get("enabled"), None, "there is no such key");
    let saved = Doorbell::new().file("saved.json", &printed);
    assert_contains(&saved.fail("check -c saved.json"), "put the real value in its place");
}

#[test]
fn init_refuses_to_overwrite() {
    let doorbell = Doorbell::new().file("doorbell.toml", "# mine");
    assert_contains(&doorbell.fail("init"), "doorbell.toml");
    assert_eq!(fs::read_to_string(doorbell.path("doorbell.toml")).unwrap(), "# mine");
}

#[test]
fn without_a_token_key_each_command_says_what_to_set() {
    let doorbell = Doorbell::new().file("doorbell.toml", "http_api.key = 'key'");
    for command in [SERVE, "check --config doorbell.toml", "token ann --config doorbell.toml"] {
        assert_contains(&doorbell.fail(command), "hmac_secret_key");
    }
}

#[test]
fn second_serve_on_a_port_in_use_fails() {
    let first = Gateway::start();
    let port = first.address.port().to_string();
    let second = Doorbell::new().env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET);
    assert_contains(&second.fail(&format!("serve --address 127.0.0.1 --port {port}")), &port);
}

#[test]
fn bad_arguments_are_named() {
    let doorbell = Doorbell::new();
    assert_contains(&doorbell.fail("serve --port 70000"), "--port");
    assert_contains(&doorbell.fail("token ann --ttl soon"), "--ttl");
    assert_contains(&doorbell.fail("check --config missing.toml"), "missing.toml");
    assert_contains(&doorbell.fail("completions csh"), "bash");
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let script = Doorbell::new().run("completions bash").stdout();
    let complete = |words: &str| {
        let call =
            r#"COMP_WORDS=("$0" "$@") COMP_CWORD=$#; _doorbell "$0" "${!#}" "${COMP_WORDS[-2]}""#;
        let program = format!("{script}\n{call}\necho \"${{COMPREPLY[@]}}\"");
        let output = Command::new("bash").args(["-c", &program]).args(words.split(' ')).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("doorbell se"), "serve\n");
    assert_eq!(complete("doorbell serve --int"), "--internal-port\n");
}

#[test]
fn the_man_page_has_each_command_with_its_flags() {
    let page = Doorbell::new().run("man").stdout().replace("\\-", "-");
    for (command, flag) in [("demo", "--bus"), ("serve", "--internal-port"), ("token", "--ttl")] {
        let section = page.split("\n.SS ").find(|section| section.starts_with(command));
        assert_contains(section.unwrap(), flag);
    }
}
