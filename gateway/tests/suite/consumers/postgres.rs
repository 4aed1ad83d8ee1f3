//! An outbox table, in Debian's PostgreSQL.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{CONSUMED, POISON, Source, assert_hears, consumer, launch, node, request, runtime};
use crate::support::*;

super::promises!(Postgres, "needs PostgreSQL and redis-server; run scripts/test");

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_notification_wakes_the_reader_and_a_partition_that_centrifugo_holds_is_left() {
    let postgres = Postgres::start();
    let keys = json!({
        "num_partitions": 2,
        "partition_poll_interval": "1h",
        "partition_notification_channel": "Out\"box",
        "partition_notification_dsn": postgres.dsn(""),
    });
    postgres.insert("publish", &request(9), 2);
    let gateway = node(&postgres, postgres.settings(keys));
    gateway.process.wait_for_log("a row is beyond num_partitions");
    let mut ann = gateway.connect("ann");
    postgres.run("SELECT pg_advisory_lock(hashtext('centrifugo_partition_lock_events0'))");
    postgres.send(1);
    postgres.insert("", &json!({"method": "publish", "payload": request(0)}).to_string(), 1);
    postgres.run(r#"NOTIFY "Out""box", '1'"#);
    assert_hears(&mut ann, 0..1);
    gateway.assert_reaches("#ann", &mut ann);
    postgres.run(r#"SELECT pg_advisory_unlock_all(); NOTIFY "Out""box""#);
    assert_hears(&mut ann, 1..2);
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn large_rows_late_commits_and_reused_ids_lose_nothing() {
    let postgres = Postgres::start();
    let mut settings = postgres.settings(json!({}));
    settings["limits.request_body_size"] = 200.into();
    let gateway = node(&postgres, settings);
    let mut ann = gateway.connect("ann");
    let rows = [request(0), json!("a".repeat(200)).to_string(), request(1), request(2)];
    let values = rows.map(|row| format!("('publish', '{row}')")).join(", ");
    postgres
        .run(&format!("INSERT INTO {TABLE} (method, payload) VALUES {values}, ('publish', null)"));
    assert_hears(&mut ann, 0..3);
    gateway.wait_for_metric("doorbell_consumer_invalid_total", 2);
    postgres.wait_until_acknowledged();

    postgres.run(&format!("TRUNCATE {TABLE} RESTART IDENTITY"));
    postgres.send(3);
    assert_hears(&mut ann, 3..4);
    postgres.run(&format!("INSERT INTO {TABLE} VALUES (-1, 'publish', '{}')", request(4)));
    assert_hears(&mut ann, 4..5);
    postgres.run(&format!(
        r"ALTER TABLE {TABLE} ALTER payload TYPE text;
          INSERT INTO {TABLE} VALUES (DEFAULT, E'\xe9', E'\xe9')"
    ));
    postgres.send(5);
    assert_hears(&mut ann, 5..6);
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_row_that_cannot_be_deleted_is_a_failure() {
    let postgres = Postgres::start();
    postgres.redeliver(|| postgres.send(0));
    node(&postgres, json!({})).process.wait_for_log("a policy or a trigger keeps them");
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_node_without_its_engine_gives_up_though_a_document_begins_with_a_bad_item() {
    let (postgres, nowhere) = (Postgres::start(), Port::reserve());
    let mut settings = postgres.settings(json!({"each": "changes", "channel": "#{to}"}));
    settings["bus.url"] = format!("redis://{}", nowhere.address).into();
    postgres.send_document(json!({"changes": [{}, {"to": "ann"}]}));
    let gateway = launch(&postgres, settings);
    gateway.process.wait_for_log("the engine takes nothing");
    assert_eq!(gateway.metric("doorbell_consumer_invalid_total"), 0.0);
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_frozen_node_loses_its_locks() {
    let postgres = Postgres::start();
    let first = node(&postgres, super::coalescing(&postgres, "1h"));
    (0..3).for_each(|n| postgres.send(n));
    first.wait_for_metric("doorbell_events_held_total", 2);
    let second = node(&postgres, super::coalescing(&postgres, "200ms"));
    postgres.send(3);
    first.wait_for_metric("doorbell_events_held_total", 3);
    assert_eq!(second.metric(CONSUMED), 0.0);
    first.process.signal(Signal::STOP);
    eventually("the last state is out", || super::last_stored(&second) == 3);
}

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn tls_is_used_and_verified_as_the_connection_string_says() {
    let (postgres, other) = (Postgres::start(), Certificate::new());
    let [right, wrong] = [&postgres.certificate, &other].map(|it| it.path().display().to_string());
    let port = postgres.port.address.port();
    let pairs = format!("host=localhost port={port} user=postgres pool_max_conns=4");
    let name = json!({"server_ca_pem": right, "server_name": "127.0.0.1"});
    for (keys, line) in [
        (json!({"dsn": postgres.dsn("")}), "consuming"),
        (
            json!({"dsn": postgres.dsn(&format!("?sslmode=verify-full&sslrootcert={right}"))}),
            "consuming",
        ),
        (
            json!({"dsn": postgres.dsn(&format!("?sslmode=require&sslrootcert={wrong}"))}),
            "certificate",
        ),
        (json!({"dsn": postgres.dsn("?sslmode=verify-full")}), "certificate"),
        (json!({"dsn": postgres.dsn(""), "tls": {"enabled": true}}), "certificate"),
        (
            json!({"dsn": format!("{pairs} sslmode=verify-full sslrootcert='{right}'")}),
            "not valid for name",
        ),
        (json!({"dsn": pairs, "tls": name}), "consuming"),
        (json!({"outbox_table_name": "outbox; DROP SCHEMA app"}), "invalid name syntax"),
    ] {
        let gateway = launch(&postgres, postgres.settings(keys));
        gateway.process.wait_for_log(line);
        let plain = "SELECT FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                     WHERE application_name = 'doorbell' AND NOT ssl";
        assert_eq!(postgres.run(plain), 0);
    }
}

struct Postgres {
    client: Option<Client>,
    runtime: Runtime,
    port: Port,
    certificate: Certificate,
    process: Option<Process>,
    folder: TempDir,
}

impl Postgres {
    fn spawn(&mut self) {
        let port = self.port.address.port().to_string();
        let flags = "-D data -h 127.0.0.1 -k . -F -l -c ssl_cert_file=../keys.pem -c ssl_key_file=../keys.pem";
        self.process = Some(Process::spawn(
            self.program("postgres").args(flags.split(' ')).args(["-p", &port]),
        ));
        let connect = || self.runtime.block_on(tokio_postgres::connect(&self.dsn(""), NoTls)).ok();
        let (client, connection) = wait_for("PostgreSQL takes connections", connect);
        self.runtime.spawn(connection);
        self.client = Some(client);
    }

    /// Ends all its processes at once, so that it has to recover as from a crash.
    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::QUIT);
            process.wait();
        }
    }

    fn program(&self, name: &str) -> Command {
        let versions =
            fs::read_dir("/usr/lib/postgresql").expect("scripts/install-test-tools has run");
        let programs = versions.map(|version| version.unwrap().path().join("bin").join(name));
        let mut command = Command::new(programs.filter(|path| path.exists()).max().unwrap());
        if let Some(user) = other_user() {
            command.uid(user).gid(user);
        }
        command.current_dir(&self.folder);
        command
    }

    fn dsn(&self, query: &str) -> String {
        format!("postgresql://postgres@{}/postgres{query}", self.port.address)
    }

    fn settings(&self, keys: Value) -> Value {
        let mut consumer = self.consumer(self.address());
        consumer["postgresql"].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        json!({"consumers": [consumer]})
    }

    /// Returns the number of rows in the answer.
    fn run(&self, statements: &str) -> usize {
        let answer = self.runtime.block_on(self.client.as_ref().unwrap().simple_query(statements));
        answer.unwrap().iter().filter(|it| matches!(it, SimpleQueryMessage::Row(_))).count()
    }

    fn insert(&self, method: &str, payload: &str, partition: u32) {
        self.run(&format!(
            "INSERT INTO {TABLE} VALUES (DEFAULT, '{method}', '{payload}', {partition})"
        ));
    }
}

impl Source for Postgres {
    fn start() -> Self {
        let (folder, certificate) = (TempDir::new().unwrap(), Certificate::new());
        let keys = folder.path().join("keys.pem");
        fs::write(&keys, certificate.pem() + &fs::read_to_string(certificate.key_path()).unwrap())
            .unwrap();
        fs::set_permissions(&keys, fs::Permissions::from_mode(0o600)).unwrap();
        [folder.path(), &keys].iter().for_each(|path| chown(path, other_user(), None).unwrap());
        let (runtime, port) = (runtime(), Port::reserve());
        let mut postgres = Self { client: None, runtime, port, certificate, process: None, folder };
        let flags = "-D data -U postgres -A trust -E SQL_ASCII --no-locale --no-sync".split(' ');
        assert!(Process::spawn(postgres.program("initdb").args(flags)).wait().success());
        postgres.spawn();
        postgres.run(&format!(
            "CREATE SCHEMA app; CREATE TABLE {TABLE}
             (id bigserial PRIMARY KEY, method text NOT NULL, payload jsonb, partition integer NOT NULL DEFAULT 0)"
        ));
        postgres
    }

    fn address(&self) -> SocketAddr {
        self.port.address
    }

    fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.kill();
        meanwhile();
        self.spawn();
    }

    fn consumer(&self, address: SocketAddr) -> Value {
        let dsn = format!("postgresql://postgres@{address}/postgres");
        consumer("postgresql", json!({"dsn": dsn, "outbox_table_name": TABLE}))
    }

    fn send(&self, n: u32) {
        self.insert("publish", &request(n), 0);
    }

    fn send_document(&self, document: Value) {
        self.insert("", &document.to_string(), 0);
    }

    fn send_poison(&self) {
        // The column takes only JSON, so the first is JSON of the wrong kind.
        self.insert("publish", "7", 0);
        POISON[1..].iter().for_each(|(method, body)| self.insert(method, body, 0));
    }

    fn wait_until_acknowledged(&self) {
        eventually("the table is empty", || self.run(&format!("SELECT FROM {TABLE}")) == 0);
    }

    fn redeliver(&self, send: impl FnOnce()) {
        self.run(&format!(
            "CREATE TABLE spared (id bigint PRIMARY KEY);
             CREATE FUNCTION spare_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO spared VALUES (OLD.id) ON CONFLICT DO NOTHING;
                 IF FOUND THEN RETURN NULL; ELSE RETURN OLD; END IF;
             END $$;
             CREATE TRIGGER spare BEFORE DELETE ON {TABLE} FOR EACH ROW EXECUTE FUNCTION spare_once()"
        ));
        send();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// PostgreSQL will not run as root, so root has it run as `nobody`.
fn other_user() -> Option<u32> {
    geteuid().is_root().then_some(65534)
}

const TABLE: &str = r#"app."Outbox""#;
