//! `examples/dovecot`, from a change in a mailbox to a browser's tab. The steps are in `tests/js`.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Signal, getuid};
use tempfile::TempDir;

use crate::engine::store;
use crate::support::*;

#[test]
#[ignore = "needs Dovecot, nats-server, Node.js and Chromium; run scripts/test"]
fn tabs_on_two_tls_nodes_follow_every_change_until_their_sessions_end() {
    let (broker, certificate, mut example) =
        (store(BrokerKind::Nats), Certificate::new(), Example::new());
    let webmail = example.reserve("8080");
    example.replace("4222", broker.address.port());
    example.be_patient();
    // The test ends a session by way of this page, which stands for the passing of a day.
    let expire = "case \"/expire\":\n                sessions[self.cookie()].expires = 0\n                \
                  self.answer(HTTPStatus.OK, {})\n            case \"/whoami\":";
    example.replace("case \"/whoami\":", expire);

    let nodes =
        [("8000", "ws://127.0.0.1:8000"), ("8001", "ws://127.0.0.1:8001")].map(|(port, url)| {
            let doorbell = Doorbell::new()
                .file("doorbell.toml", &example.read("doorbell.toml"))
                .env("DOORBELL_CLIENT_ALLOWED_ORIGINS", "https://127.0.0.1:*")
                .env("DOORBELL_CLIENT_SESSION_CHECK_MAX_AGE", "1ms")
                .env("DOORBELL_CLIENT_SESSION_CHECK_TIMEOUT", "20s")
                .env("DOORBELL_HTTP_SERVER_TLS_ENABLED", "true")
                .env("DOORBELL_HTTP_SERVER_TLS_CERT_PEM", certificate.path().to_str().unwrap())
                .env("DOORBELL_HTTP_SERVER_TLS_KEY_PEM", certificate.key_path().to_str().unwrap());
            let node =
                Gateway::launch(doorbell, "serve --port 0 --internal-port 0").with_internal_port();
            node.wait_until_ready();
            example.replace(url, format!("wss://{}", node.address));
            example.replace(port, node.internal_address.port());
            node
        });
    let _dovecot = example.start_dovecot();
    let _webmail = Process::spawn(Command::new("python3").arg(example.path("webmail.py")));
    eventually("the webmail listens", || TcpStream::connect(("127.0.0.1", webmail)).is_ok());

    script::run(
        script::node("dovecot.test.js")
            .env("WEBMAIL_PORT", webmail.to_string())
            .env("CERTIFICATE", certificate.path())
            .env("KEY", certificate.key_path())
            .env("IMAP_PORT", example.replacement("1143"))
            .env("DELIVER", example.path("deliver.py")),
    );
    for node in &nodes {
        node.wait_for_metric("doorbell_revocations", 1);
        assert!(node.metric("doorbell_webhook_calls_total") > 0.0, "each node has had a tab");
    }
}

#[test]
#[ignore = "needs Dovecot; run scripts/test"]
fn next_node_gets_the_same_event() {
    let (nodes, mut example) = (Backend::start(), Example::new());
    NODE_URLS.into_iter().for_each(|url| example.replace(url, nodes.url("")));
    example.be_patient();
    let _dovecot = example.start_dovecot();
    let subject = "\"Quoted\", back\\slash и\ttab";
    let mut delivery = example.deliver(subject);

    let first = nodes.expect("/ingest/dovecot");
    assert_eq!(first.header("authorization"), Some("Bearer change-this-ingest-key"));
    let event = first.body.clone();
    assert_eq!((&event["subject"], &event["unseen"]), (&json!(subject), &json!(1)));

    first.respond(503, "");
    let second = nodes.expect("/ingest/dovecot");
    assert_eq!(second.body, event);
    second.respond(200, "");
    assert!(delivery.wait().success());

    let _delivery = example.deliver(subject);
    let next = nodes.expect("/ingest/dovecot").body;
    assert!(
        next["id"] != event["id"] && next["modseq"].as_u64() > event["modseq"].as_u64(),
        "{event} {next}"
    );
}

#[test]
#[ignore = "needs Dovecot; run scripts/test"]
fn key_from_a_file_a_bad_url_and_a_huge_subject_lose_no_event() {
    for bad_url in NODE_URLS {
        let (node, mut example) = (Backend::start(), Example::new());
        let url = |url| if url == bad_url { "htp://typo".into() } else { node.url("") };
        NODE_URLS.into_iter().for_each(|it| example.replace(it, url(it)));
        fs::write(example.path("key"), "secret\n").unwrap();
        example.replace("change-this-ingest-key", format!("<{}", example.path("key").display()));
        example.be_patient();
        let _dovecot = example.start_dovecot();
        let _delivery = example.deliver(&"long ".repeat(2000));
        let call = node.expect("/ingest/dovecot");
        assert_eq!(call.header("authorization"), Some("Bearer secret"));
        assert_eq!(call.body["subject"], "long ".repeat(200));
    }
}

#[test]
#[ignore = "needs Dovecot; run scripts/test"]
fn delivery_does_not_wait_for_nodes_that_never_answer() {
    let (nodes, mut example) = ([Backend::start(), Backend::start()], Example::new());
    NODE_URLS.into_iter().zip(&nodes).for_each(|(url, node)| example.replace(url, node.url("")));
    let dovecot = example.start_dovecot();
    assert!(example.deliver("Hi").wait().success());
    let causes = dovecot.0.wait_for_log("doorbell: no node took the event");
    nodes.iter().for_each(|node| assert_contains(&causes, &node.url("/ingest/dovecot: 9008")));
}

/// A copy of the example's files, with some of their text replaced.
struct Example {
    folder: TempDir,
    replacements: Vec<(&'static str, String)>,
    /// They keep their ports from other tests.
    reserved: Vec<Broker>,
}

impl Example {
    fn new() -> Self {
        let mut example = Self {
            folder: TempDir::new().unwrap(),
            replacements: Vec::new(),
            reserved: Vec::new(),
        };
        example.replace("/tmp/doorbell-dovecot", example.folder.path().display().to_string());
        ["2424", "1143"].into_iter().for_each(|port| _ = example.reserve(port));
        example
    }

    fn replace(&mut self, from: &'static str, to: impl ToString) {
        self.replacements.push((from, to.to_string()));
    }

    /// A machine that is busy with other tests may be slower than a delivery waits for.
    fn be_patient(&mut self) {
        self.replace("WAIT_MS = 900", "WAIT_MS = 40000");
    }

    fn deliver(&self, subject: &str) -> Process {
        Process::spawn(
            Command::new("python3").arg(self.path("deliver.py")).args(["ann@example.com", subject]),
        )
    }

    /// Puts a free port in the place of one of the example's.
    fn reserve(&mut self, port: &'static str) -> u16 {
        let free = self.reserved.push_mut(Broker::stopped(BrokerKind::Nats)).address.port();
        self.replace(port, free);
        free
    }

    fn replacement(&self, of: &str) -> &str {
        &self.replacements.iter().find(|(from, _)| *from == of).unwrap().1
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        let text = fs::read_to_string(format!("{EXAMPLE}/{name}")).unwrap();
        // In one pass, since a new port may hold the digits of an old one.
        let any: Vec<_> = self.replacements.iter().map(|(from, _)| regex::escape(from)).collect();
        let replace = |found: &regex::Captures| self.replacement(&found[0]);
        regex::Regex::new(&any.join("|")).unwrap().replace_all(&text, replace).into_owned()
    }

    /// Copies the files, and waits until Dovecot listens.
    fn start_dovecot(&self) -> Dovecot {
        for entry in fs::read_dir(EXAMPLE).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            fs::write(self.path(&name), self.read(&name)).unwrap();
        }
        // Dovecot will not keep mail as root, so root runs it as `nobody`.
        let account = getuid().is_root().then_some("nobody");
        let id = |flag| script::run(Command::new("id").arg(flag).args(account));
        let (uid, gid) = (id("-u").parse().unwrap(), id("-g").parse().unwrap());
        chown(&self.folder, Some(uid), Some(gid)).unwrap();
        let mut command = Command::new("dovecot");
        command.uid(uid).gid(gid).env("USER", id("-un")).env("GROUP", id("-gn"));
        command.current_dir(&self.folder).arg("-c").arg(self.path("dovecot.conf"));
        let dovecot = Dovecot(Process::spawn(command.arg("-F")));
        for port in ["2424", "1143"].map(|port| self.replacement(port)) {
            eventually("Dovecot listens", || {
                TcpStream::connect(format!("127.0.0.1:{port}")).is_ok()
            });
        }
        dovecot
    }
}

/// Stopped by TERM, so that it takes its children with it.
struct Dovecot(Process);

impl Drop for Dovecot {
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
        self.0.wait();
    }
}

const NODE_URLS: [&str; 2] = ["http://127.0.0.1:8000", "http://127.0.0.1:8001"];
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/dovecot");
