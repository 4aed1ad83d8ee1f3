//! The files under `deploy/`, and the docs, agree with the gateway. `scripts/check-deploy` has the
//! checks that need each file's own tool.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use rustix::process::Signal;

use crate::support::*;

#[test]
fn every_metric_in_the_alerts_and_the_dashboard_exists() {
    let series = series(&exposition());
    for file in [ALERTS, "deploy/monitoring/dashboard.json"] {
        let names = names(&read(file));
        assert!(!names.is_empty(), "{file}");
        assert_eq!(unknown(names, &series), NONE, "in {file}");
    }
}

#[test]
fn every_metric_in_the_docs_exists() {
    let metrics = exposition();
    // Prose may name a histogram as a whole, which a query may not.
    let mut known = series(&metrics);
    known.extend(captures(r"# TYPE (\w+) histogram", &metrics));
    // A cookie, a collection, and two settings of Dovecot's.
    known.extend(
        ["doorbell_token", "doorbell_consumers", "doorbell_urls", "doorbell_shared_prefix"]
            .map(String::from),
    );

    let pages = fs::read_dir(path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    for page in pages.chain([path("README.md")]) {
        assert_eq!(unknown(names(&read(&page)), &known), NONE, "in {}", page.display());
    }
    let limits = names_in_last_column(&read("docs/reliability.md"));
    assert!(limits.contains(&"doorbell_jobs_queued".into()), "{limits:?}");
    assert_eq!(unknown(limits, &known), NONE, "in the table of limits");
}

#[test]
fn a_misspelt_metric_is_found() {
    let text = "rate(doorbell_opened[1m]) / doorbell_conections / doorbell_connections_max, \
                `doorbell_host_*` and `doorbell_hots_*`";
    assert_eq!(
        unknown(names(text), &series(&exposition())),
        ["doorbell_opened", "doorbell_conections", "doorbell_hots_*"]
    );
}

#[test]
fn every_alert_has_a_runbook_and_a_test() {
    let found = |pattern, file| BTreeSet::from_iter(captures(pattern, &read(file)));
    let alerts = found(r"- alert: (\w+)", ALERTS);
    assert!(!alerts.is_empty());
    assert_eq!(found(r"(?m)^### (Doorbell\w+)$", "docs/operations.md"), alerts);
    assert_eq!(found(r"alertname: (\w+)", "deploy/monitoring/alerts.test.yml"), alerts);
}

#[test]
fn configurations_are_valid_once_they_are_given_secrets() {
    for file in [COMPOSE_CONFIG, KUBERNETES_CONFIG] {
        let doorbell = Doorbell::new().file("doorbell.toml", &read(file));
        assert_contains(&doorbell.fail("check"), "hmac_secret_key");
        let doorbell = doorbell
            .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
            .env("DOORBELL_HTTP_API_KEY", API_KEY);
        assert_eq!(doorbell.run("check").stderr(), "", "{file}");
    }
}

/// Only the secrets and the addresses are given apart from the file.
#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn configurations_serve_on_two_nodes_and_drain() {
    let broker = Broker::running(BrokerKind::Nats);
    for file in [COMPOSE_CONFIG, KUBERNETES_CONFIG] {
        let [mut first, second] = [(); 2].map(|()| {
            let doorbell = Doorbell::new()
                .file("doorbell.toml", &read(file))
                .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
                .env("DOORBELL_HTTP_API_KEY", API_KEY)
                .env("DOORBELL_BUS_URL", &broker.url());
            let flags = "serve --address 127.0.0.1 --port 0 --internal-port 0";
            Gateway::launch(doorbell, flags).with_internal_port()
        });
        [&first, &second].into_iter().for_each(Gateway::wait_until_ready);
        // As the probes and Prometheus ask, with no key.
        assert_eq!(["/health", "/metrics"].map(|path| first.status(path)), [200, 200]);
        let mut ann = first.connect("ann");
        second.assert_reaches("#ann", &mut ann);
        first.process.signal(Signal::TERM);
        assert_eq!(ann.disconnect_code(), 3001, "{file}");
        drop(ann);
        assert!(first.process.wait().success());
    }
}

#[test]
fn every_supervisor_waits_out_the_drain() {
    let seconds = |pattern, file| captures(pattern, &read(file))[0].parse::<u32>().unwrap();
    let drain = |config| seconds(r#"(?m)^timeout = "(\d+)s""#, config);

    let default = seconds(r"\| `shutdown.timeout` \| duration \| `(\d+)s", "docs/keys.md");
    assert!(seconds(r"TimeoutStopSec=(\d+)", "deploy/doorbell.service") > default);

    let grace = seconds(r"stop_grace_period: (\d+)s", "deploy/compose/compose.yaml");
    assert!(grace > drain(COMPOSE_CONFIG));

    let pod = |pattern| seconds(pattern, "deploy/kubernetes/statefulset.yaml");
    let stopping = pod(r"sleep:\s+seconds: (\d+)") + drain(KUBERNETES_CONFIG);
    assert!(pod(r"terminationGracePeriodSeconds: (\d+)") > stopping);
}

/// `/metrics`, after a close and a refusal, since a labelled series appears with its first count.
fn exposition() -> String {
    let gateway = Gateway::start();
    drop(gateway.connect("ann"));
    assert_eq!(http().post(gateway.url("/api/info")).send().unwrap().status(), 401);
    wait_for("a close", || Some(gateway.metrics()).filter(|text| text.contains("closed_total{")))
}

fn series(exposition: &str) -> BTreeSet<String> {
    captures(r"(?m)^(\w+)", exposition).into_iter().collect()
}

fn names(text: &str) -> Vec<String> {
    captures(r"\b(doorbell_[a-z0-9_*]+)", text)
}

/// The tables of limits leave out the prefix, and write `closed{x}` for `closed_total{reason="x"}`.
fn names_in_last_column(page: &str) -> Vec<String> {
    let tables = captures(r"\| Metric \|\n((?:\|.*\n)+)", page).concat();
    let cells = captures(r"(?m)\|([^|\n]*)\|$", &tables).concat().replace('{', "_total{");
    captures(r"`(\w+)", &cells).iter().map(|name| format!("doorbell_{name}")).collect()
}

/// Those of `names` that match nothing in `known`. A name may hold a `*`.
fn unknown(mut names: Vec<String>, known: &BTreeSet<String>) -> Vec<String> {
    names.retain(|name| !known.iter().any(|it| wildmatch::WildMatch::new(name).matches(it)));
    names
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(path(file)).unwrap()
}

fn path(file: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file)
}

const ALERTS: &str = "deploy/monitoring/alerts.yml";
const COMPOSE_CONFIG: &str = "deploy/compose/doorbell.toml";
const KUBERNETES_CONFIG: &str = "deploy/kubernetes/doorbell.toml";
const NONE: [&str; 0] = [];
