//! `examples/dovecot`, from an LMTP delivery to a browser's tab. The steps are in `tests/js`.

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
fn delivered_mail_shows_in_a_tab_until_logout() {
    let broker = store(BrokerKind::Nats);
    let mut example = Example { folder: TempDir::new().unwrap(), moves: Vec::new() };
    let reserved = [(); 2].map(|()| Broker::stopped(BrokerKind::Nats));
    let [webmail, lmtp] = reserved.each_ref().map(|port| port.address);
    example.relocate("/tmp/doorbell-dovecot", example.path("data").display().to_string());
    example.relocate("4222", broker.address.port());
    example.relocate("8080", webmail.port());
    example.relocate("2424", lmtp.port());

    let nodes = ["8000", "8001"].map(|port| {
        let doorbell = Doorbell::new().file("doorbell.toml", &example.read("doorbell.toml"));
        let node =
            Gateway::launch(doorbell.env("DOORBELL_PROMETHEUS_ENABLED", "true"), "serve --port 0");
        node.wait_until_ready();
        example.relocate(port, node.address.port());
        node
    });
    example.copy();
    let _webmail = Process::spawn(Command::new("python3").arg(example.path("webmail.py")));
    let _dovecot = Dovecot(Process::spawn(example.unprivileged("dovecot").arg("-F")));
    for address in [webmail, lmtp] {
        eventually("the servers listen", || TcpStream::connect(address).is_ok());
    }
    let opt_in = "mailbox metadata set -u ann@example.com -s";
    let entry = ["", "/private/vendor/vendor.dovecot/http-notify", "user=ann@example.com"];
    run(example.unprivileged("doveadm").args(opt_in.split(' ')).args(entry));

    run(Command::new("node")
        .arg("dovecot.test.js")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/js"))
        .env("WEBMAIL", format!("http://{webmail}/"))
        .env("DELIVER", example.path("deliver.py")));
    assert_eq!(nodes[0].metric("doorbell_webhook_calls_total"), 0.0, "tabs are on the second node");
    nodes.iter().for_each(|node| node.wait_for_metric("doorbell_revocations", 1));
}

/// A copy of the example's files, in which only ports and Dovecot's folder differ.
struct Example {
    folder: TempDir,
    moves: Vec<(&'static str, String)>,
}

impl Example {
    fn relocate(&mut self, from: &'static str, to: impl ToString) {
        self.moves.push((from, to.to_string()));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        let text = fs::read_to_string(format!("{EXAMPLE}/{name}")).unwrap();
        // In one pass, since a new port may hold the digits of an old one.
        let any: Vec<_> = self.moves.iter().map(|(from, _)| *from).collect();
        let moved = |found: &regex::Captures| {
            self.moves.iter().find(|(from, _)| *from == &found[0]).unwrap().1.clone()
        };
        regex::Regex::new(&any.join("|")).unwrap().replace_all(&text, moved).into_owned()
    }

    fn copy(&self) {
        for entry in fs::read_dir(EXAMPLE).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            fs::write(self.path(&name), self.read(&name)).unwrap();
        }
    }

    /// One of Dovecot's programs. It will not keep mail as root, so root runs it as `nobody`.
    fn unprivileged(&self, program: &str) -> Command {
        let account = getuid().is_root().then_some("nobody");
        let id = |flag| run(Command::new("id").arg(flag).args(account));
        let (uid, gid) = (id("-u").parse().unwrap(), id("-g").parse().unwrap());
        chown(&self.folder, Some(uid), Some(gid)).unwrap();
        let mut command = Command::new(program);
        command.uid(uid).gid(gid).env("USER", id("-un")).env("GROUP", id("-gn"));
        command.current_dir(&self.folder).arg("-c").arg(self.path("dovecot.conf"));
        command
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

/// Returns the output of a command that must succeed.
#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}\n{stdout}{stderr}");
    stdout.trim().to_owned()
}

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/dovecot");
