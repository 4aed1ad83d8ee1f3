//! A real NATS or Redis server that can be stopped and started again on the same port.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use super::{Certificate, Gateway, Port, Process, Raw, Value, eventually, json};

/// `scripts/install-test-tools` builds it. The `nats-server` on the path is Debian's, which is 2.9.
const CURRENT_NATS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/tools/nats-server");

#[derive(Clone, Copy)]
pub enum BrokerKind {
    Nats,
    Redis,
}

pub struct Broker {
    pub address: SocketAddr,
    kind: BrokerKind,
    process: Option<Process>,
    folder: TempDir,
    _port: Port,
}

impl Broker {
    pub fn running(kind: BrokerKind) -> Self {
        let mut broker = Self::stopped(kind);
        broker.start();
        broker
    }

    pub fn stopped(kind: BrokerKind) -> Self {
        let port = Port::reserve();
        Self {
            address: port.address,
            kind,
            process: None,
            folder: TempDir::new().unwrap(),
            _port: port,
        }
    }

    pub fn start(&mut self) {
        self.start_with(&[]);
    }

    /// Starts the server with more flags, and waits until it listens.
    pub fn start_with(&mut self, flags: &[&str]) {
        match self.kind {
            BrokerKind::Nats => self.run(CURRENT_NATS, flags),
            BrokerKind::Redis => self.run("redis-server", flags),
        }
    }

    /// The same with a program of the caller's choice.
    pub fn run(&mut self, program: &str, flags: &[&str]) {
        let bind = if matches!(self.kind, BrokerKind::Nats) { "--addr" } else { "--bind" };
        let mut command = Command::new(program);
        command.args(flags).args([bind, "127.0.0.1", "--port", &self.address.port().to_string()]);
        self.process = Some(Process::spawn(command.current_dir(&self.folder)));
        eventually("the broker listens", || TcpStream::connect(self.address).is_ok());
    }

    /// Kills the server, as a crash would.
    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server runs")
    }

    /// Where the server runs, and keeps its data.
    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    /// What `redis-cli` prints for a command, given as words separated by spaces.
    pub fn redis_cli(&self, words: &str) -> String {
        let mut command = Command::new("redis-cli");
        command.args(["-p", &self.address.port().to_string()]).args(words.split(' '));
        String::from_utf8_lossy(&command.output().unwrap().stdout).trim().to_owned()
    }

    /// Calls a method of JetStream's API, which must succeed.
    #[track_caller]
    pub fn jetstream(&self, method: &str, body: &str) -> Value {
        let mut link = Raw::connect(self.address);
        link.send(format!(
            "SUB reply 1\r\nPUB $JS.API.{method} reply {}\r\n{body}\r\n",
            body.len()
        ));
        while !link.line().starts_with("MSG") {}
        let reply: Value = link.line().parse().unwrap();
        assert!(reply["error"].is_null(), "{reply}");
        reply
    }

    /// Starts Redis with a password, and with TLS on the port of `secure`.
    pub fn start_secured(&mut self, password: &str, certificate: &Certificate, secure: &Self) {
        let flags = format!(
            "--requirepass {password} --tls-auth-clients no --tls-port {} --tls-cert-file {} --tls-key-file {}",
            secure.address.port(),
            certificate.path().display(),
            certificate.key_path().display(),
        );
        self.start_with(&flags.split(' ').collect::<Vec<_>>());
    }

    /// Starts NATS with a configuration file.
    pub fn start_with_config(&mut self, config: &Value) {
        std::fs::write(self.folder().join("nats.conf"), config.to_string()).unwrap();
        self.start_with(&["--config", "nats.conf"]);
    }

    pub fn url(&self) -> String {
        self.url_at(self.address)
    }

    /// The URL that reaches this broker by another way, such as a proxy.
    pub fn url_at(&self, authority: impl std::fmt::Display) -> String {
        match self.kind {
            BrokerKind::Nats => format!("nats://{authority}"),
            BrokerKind::Redis => format!("redis://{authority}"),
        }
    }

    /// Starts a gateway on this bus, and waits until it has subscribed.
    pub fn gateway(&self) -> Gateway {
        let gateway = Gateway::with(json!({"bus.url": self.url()}));
        gateway.wait_until_ready();
        gateway
    }

    /// Publishes an event as a backend would.
    pub fn publish(&self, channel: &str, data: impl Into<Value>) {
        self.send("doorbell.publish", json!({"channel": channel, "data": data.into()}).to_string());
    }

    /// Sends any bytes to a subject, and waits until the broker has taken them.
    pub fn send(&self, subject: &str, body: impl AsRef<[u8]>) {
        let (body, mut link) = (body.as_ref(), Raw::connect(self.address));
        match self.kind {
            BrokerKind::Nats => {
                link.send(format!("CONNECT {{}}\r\nPUB {subject} {}\r\n", body.len()));
                link.send(body).send("\r\nPING\r\n");
                while link.line() != "PONG" {}
            }
            BrokerKind::Redis => {
                link.send(format!("*3\r\n$7\r\nPUBLISH\r\n${}\r\n{subject}\r\n", subject.len()));
                link.send(format!("${}\r\n", body.len())).send(body).send("\r\n");
                assert!(link.line().starts_with(':'), "Redis counts the receivers");
            }
        }
    }
}

/// Makes two tests, `nats::NAME` and `redis::NAME`, of each `fn NAME(BrokerKind)`.
#[macro_export]
macro_rules! on_both_brokers {
    ($($test:ident),+ $(,)?) => {
        mod nats {$(
            #[test]
            #[ignore = "needs nats-server; run scripts/test"]
            fn $test() {
                super::$test($crate::support::BrokerKind::Nats);
            }
        )+}

        mod redis {$(
            #[test]
            #[ignore = "needs redis-server; run scripts/test"]
            fn $test() {
                super::$test($crate::support::BrokerKind::Redis);
            }
        )+}
    };
}
