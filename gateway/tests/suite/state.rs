//! What outlives a process where no engine keeps it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn revocations_outlive_a_kill() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("state");
    let mut gateway = start(&folder);
    assert!(!folder.exists());
    assert_eq!(log_out(&gateway, "laptop"), json!({"result": {}}));
    gateway.process.signal(Signal::KILL);
    gateway.process.wait();

    let gateway = start(&folder);
    assert_eq!(open(&gateway, "laptop").disconnect_code(), 3500);
    open(&gateway, "phone").connected();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&folder), mode(&folder.join(FILE))], [0o700, 0o600]);
}

#[test]
fn folder_is_the_one_that_systemd_gives_or_one_in_the_working_folder() {
    let given = tempfile::tempdir().unwrap();
    let doorbell = Doorbell::new().env("STATE_DIRECTORY", given.path().to_str().unwrap());
    let plain = Doorbell::new();
    for (file, doorbell) in
        [(given.path().join(FILE), doorbell), (plain.path("doorbell-state").join(FILE), plain)]
    {
        let gateway = Gateway::of(doorbell, json!({}));
        log_out(&gateway, "laptop");
        assert_contains(&fs::read_to_string(file).unwrap(), "laptop");
    }
}

#[test]
fn file_of_version_1_opens_though_a_crash_cut_it_short_and_sheds_what_has_run_out() {
    let folder = tempfile::tempdir().unwrap();
    let line =
        |sid, until| format!("\n{}", json!({"user": "ann", "sid": sid, "until": until, "at": 1}));
    let (old, kept) = (line("old", 2).repeat(2000), line("laptop", token::now() + 600));
    let file = folder.path().join(FILE);
    fs::write(&file, format!("{{\"version\":1}}{old}{kept}\n{{\"user\":\"a")).unwrap();
    let gateway = start(folder.path());
    log_out(&gateway, "phone");
    eventually("the file is rewritten", || fs::read_to_string(&file).unwrap().lines().count() == 3);

    let gateway = start(folder.path());
    for sid in ["laptop", "phone"] {
        assert_eq!(open(&gateway, sid).disconnect_code(), 3500);
    }
    open(&gateway, "old").connected();
}

#[test]
fn file_of_another_version_stops_the_start() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(FILE), r#"{"version":2}"#).unwrap();
    let config = json!({"state_dir": folder.path(), "http_server": {"port": 0, "address": "127.0.0.1"}, "client": {"token": {"hmac_secret_key": "secret"}}});
    let doorbell = Doorbell::new().file("config.json", &config.to_string());
    assert_contains(&doorbell.fail("serve --config config.json"), "state_dir: cannot read");
}

#[test]
fn revocation_that_cannot_be_kept_is_an_error_and_is_written_when_it_can_be() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("state");
    fs::write(&folder, "a file is in the way").unwrap();
    let gateway = start(&folder);
    let mut laptop = open(&gateway, "laptop").connected();
    for _ in 0..2 {
        assert_contains(&log_out(&gateway, "laptop")["error"]["cause"].to_string(), "state_dir");
    }
    assert_eq!(laptop.disconnect_code(), 3503);
    assert_eq!(open(&gateway, "laptop").disconnect_code(), 3500);
    fs::remove_file(&folder).unwrap();
    eventually("it is written", || folder.join(FILE).exists());
    assert_eq!(open(&start(&folder), "laptop").disconnect_code(), 3500);
}

fn start(folder: &Path) -> Gateway {
    Gateway::with(json!({"state_dir": folder}))
}

fn open(gateway: &Gateway, sid: &str) -> Client {
    gateway.open(&token::with(json!({"sub": "ann", "sid": sid})))
}

fn log_out(gateway: &Gateway, sid: &str) -> Value {
    gateway
        .api("disconnect", json!({"user": "ann", "sid": sid, "revoke_until": token::now() + 600}))
}

const FILE: &str = "revocations.jsonl";
