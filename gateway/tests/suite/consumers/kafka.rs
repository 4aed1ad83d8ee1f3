//! Kafka, on one broker that is its own controller.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{POISON, Source, assert_hears, consumer, launch, node, request, runtime, wait_for_gap};
use crate::support::*;

super::promises!(Kafka, "needs Kafka and redis-server; run scripts/test");

#[test]
#[ignore = "needs Kafka; run scripts/test"]
fn records_that_were_deleted_unread_are_a_gap_and_other_holes_are_not() {
    let kafka = Kafka::start();
    let first = node(&kafka, json!({}));
    let mut ann = first.connect("ann");
    let writer = kafka.producer(&[("transactional.id", "writer")]);
    writer.init_transactions(PATIENCE).unwrap();
    writer.begin_transaction().unwrap();
    kafka.produce_by(&writer, 0, &[METHOD], Some(&request(7)));
    writer.abort_transaction(PATIENCE).unwrap();
    eventually("the transaction's end is marked", || kafka.end() == 2);
    kafka.produce(&[], None);
    kafka.send(0);
    assert_hears(&mut ann, 0..1);
    kafka.wait_until_acknowledged();
    assert_eq!(first.metric("doorbell_consumer_gaps_total"), 0.0);
    assert_eq!(first.metric("doorbell_consumer_invalid_total"), 0.0);
    drop(first);

    (1..4).for_each(|n| kafka.send(n));
    let before = first_partition_at(kafka.end() - 1);
    kafka.runtime.block_on(kafka.admin().delete_records(&before, &AdminOptions::new())).unwrap();
    let second = node(&kafka, json!({}));
    assert_eq!(wait_for_gap(&second), 1.0);
    second.wait_for_metric(super::CONSUMED, 1);

    // The group passes a transaction's mark, and a stop waits for the last commit.
    writer.begin_transaction().unwrap();
    let end = kafka.end() + 2;
    kafka.produce_by(&writer, 0, &[METHOD], Some(&request(4)));
    writer.commit_transaction(PATIENCE).unwrap();
    eventually("the transaction's end is marked", || kafka.end() == end);
    kafka.wait_until_acknowledged();
    let mut process = second.process;
    process.signal(rustix::process::Signal::TERM);
    assert!(process.wait().success());

    // To the group, this is a partition that has come back shorter. Only a group that its member
    // has left takes an outsider's commit.
    kafka.watcher.commit(&first_partition_at(1000), CommitMode::Sync).unwrap();
    let third = node(&kafka, json!({"limits.request_body_size": 500}));
    assert_eq!(wait_for_gap(&third), 1.0);
    kafka.produce(&[METHOD], Some(&json!({"channel": "a", "data": "a".repeat(500)}).to_string()));
    third.process.wait_for_log("over limits.request_body_size");
    kafka.wait_until_acknowledged();
    assert_eq!(third.metric("doorbell_consumer_gaps_total"), 1.0);
}

#[test]
#[ignore = "needs Kafka; run scripts/test"]
fn records_come_as_producers_write_them() {
    let kafka = Kafka::start();
    let mut consumer = kafka.consumer(kafka.address());
    consumer["kafka"]["publication_data_mode"] = json!({"enabled": true});
    let to_ann = ("centrifugo-channels", "#ann");
    kafka.produce(&[("to-be-spoilt", ""), to_ann], Some("0"));
    // No producer here will write a name that is not UTF-8, so the broker's file is changed.
    let path = kafka.folder.path().join("data/events-0/00000000000000000000.log");
    let at = fs::read(&path).unwrap().windows(6).position(|it| it == b"spoilt").unwrap();
    fs::File::options().write(true).open(path).unwrap().write_at(b"\xff", at as u64).unwrap();
    let gateway = node(&kafka, json!({"consumers": [consumer]}));
    gateway.wait_for_metric(super::CONSUMED, 1);

    let mut ann = gateway.connect("ann");
    let repeated = [
        to_ann,
        ("centrifugo-channels", "#bob"),
        ("centrifugo-tag-k", "a"),
        ("centrifugo-tag-k", "b"),
    ];
    kafka.produce(&repeated, Some("1"));
    assert_eq!(ann.event_after_resyncs(), json!({"data": 1, "tags": {"k": "b"}}));
    for (partition, codec) in ["gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let (producer, data) =
            (kafka.producer(&[("compression.type", codec)]), json!(codec.repeat(99)));
        kafka.produce_by(&producer, partition as i32 % 2, &[to_ann], Some(&data.to_string()));
        assert_eq!(ann.data(), data);
    }
}

#[test]
#[ignore = "needs Kafka; run scripts/test"]
fn tls_and_a_password_are_used_and_a_wrong_one_is_explained() {
    let kafka = Kafka::start();
    let secured = |password: &str, trusted: &Certificate| {
        let mut consumer = kafka.consumer(kafka.ports[3].address);
        let keys = &mut consumer["kafka"];
        (keys["sasl_mechanism"], keys["sasl_user"]) = ("scram-sha-512".into(), "doorbell".into());
        keys["sasl_password"] = password.into();
        keys["tls"] = json!({"enabled": true, "server_ca_pem": trusted.path()});
        launch(&kafka, json!({"consumers": [consumer]}))
    };
    secured("swordfish", &Certificate::new()).process.wait_for_log("certificate verify failed");
    let refused = secured("herring", &kafka.certificate);
    refused.process.wait_for_log("Authentication failed");
    assert!(!refused.process.stderr().contains("herring"));

    let gateway = secured("swordfish", &kafka.certificate);
    let mut ann = gateway.connect("ann");
    kafka.send(0);
    assert_hears(&mut ann, 0..1);
}

struct Kafka {
    producer: FutureProducer,
    /// It is in the gateways' group only as far as to read and set its offsets.
    watcher: BaseConsumer,
    runtime: Runtime,
    /// A broker tells clients where to find it, so the gateways' listener must name this proxy.
    link: Arc<Proxy>,
    /// For the test itself, the gateways, the controller, and TLS with a password.
    ports: [Port; 4],
    certificate: Certificate,
    process: Option<Process>,
    folder: TempDir,
}

impl Kafka {
    fn spawn(&mut self) {
        self.process = Some(Process::spawn(java(&self.folder).args(["kafka.Kafka", "properties"])));
        eventually("Kafka listens", || TcpStream::connect(self.ports[0].address).is_ok());
    }

    fn producer(&self, more: &[(&str, &str)]) -> FutureProducer {
        client(&self.ports[0], more).create().unwrap()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client(&self.ports[0], &[]).create().unwrap()
    }

    fn produce(&self, headers: &[(&str, &str)], body: Option<&str>) {
        self.produce_by(&self.producer, 0, headers, body);
    }

    fn produce_by(
        &self,
        producer: &FutureProducer,
        partition: i32,
        headers: &[(&str, &str)],
        body: Option<&str>,
    ) {
        let add = |all: OwnedHeaders, &(key, value): &(&str, &str)| {
            all.insert(Header { key, value: Some(value) })
        };
        let headers = headers.iter().fold(OwnedHeaders::new(), add);
        let mut record = FutureRecord::to(TOPIC).partition(partition).key("ann").headers(headers);
        record.payload = body;
        self.runtime.block_on(producer.send(record, PATIENCE)).map_err(|(error, _)| error).unwrap();
    }

    /// The offset that the first partition's next record will have.
    fn end(&self) -> i64 {
        wait_for("the end", || self.watcher.fetch_watermarks(TOPIC, 0, PATIENCE).ok()).1
    }
}

impl Source for Kafka {
    fn start() -> Self {
        let (ports, certificate) = ([(); 4].map(|()| Port::reserve()), Certificate::new());
        let (folder, link) = (TempDir::new().unwrap(), Proxy::to(ports[1].address));
        let [own, gateways, controller, secure] = ports.each_ref().map(|port| port.address);
        let key = fs::read_to_string(certificate.key_path()).unwrap();
        fs::write(folder.path().join("keys.pem"), key + &certificate.pem()).unwrap();
        let properties = format!(
            "{PROPERTIES}
             controller.quorum.voters=1@{controller}
             listeners=OWN://{own},GATEWAYS://{gateways},CONTROLLER://{controller},SECURE://{secure}
             advertised.listeners=OWN://{own},GATEWAYS://{},SECURE://{secure}",
            link.address
        );
        fs::write(folder.path().join("properties"), properties).unwrap();
        let format = "kafka.tools.StorageTool format -c properties -t AAAAAAAAAAAAAAAAAAAAAQ \
                      --add-scram SCRAM-SHA-512=[name=doorbell,password=swordfish]";
        assert!(Process::spawn(java(&folder).args(format.split(' '))).wait().success());

        let mut kafka = Self {
            producer: client(&ports[0], &[("enable.idempotence", "true"), ("linger.ms", "0")])
                .create()
                .unwrap(),
            watcher: client(
                &ports[0],
                &[("group.id", "doorbell"), ("enable.auto.commit", "false")],
            )
            .create()
            .unwrap(),
            runtime: runtime(),
            link: link.into(),
            ports,
            certificate,
            process: None,
            folder,
        };
        kafka.spawn();
        let topic = [NewTopic::new(TOPIC, 2, TopicReplication::Fixed(1))];
        let made =
            kafka.runtime.block_on(kafka.admin().create_topics(&topic, &AdminOptions::new()));
        made.unwrap().remove(0).unwrap();
        kafka.end();
        kafka
    }

    fn address(&self) -> SocketAddr {
        self.link.address
    }

    fn proxy(&self) -> Arc<Proxy> {
        self.link.clone()
    }

    fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.process = None;
        meanwhile();
        self.spawn();
    }

    fn consumer(&self, address: SocketAddr) -> Value {
        consumer(
            "kafka",
            json!({"brokers": [address], "topics": [TOPIC], "consumer_group": "doorbell"}),
        )
    }

    fn send(&self, n: u32) {
        self.produce(&[METHOD], Some(&request(n)));
    }

    fn send_document(&self, document: Value) {
        self.produce(&[], Some(&document.to_string()));
    }

    fn send_poison(&self) {
        POISON.iter().for_each(|&(method, body)| self.produce(&[(METHOD.0, method)], Some(body)));
    }

    fn wait_until_acknowledged(&self) {
        let end = Offset::Offset(self.end());
        eventually("the last offset is committed", || {
            let committed = self.watcher.committed_offsets(first_partition_at(0), PATIENCE);
            committed.is_ok_and(|list| list.elements()[0].offset() == end)
        });
    }

    fn redeliver(&self, send: impl FnOnce()) {
        send();
        // An outsider may set the offsets only once the group has given up on its member.
        self.link.freeze();
        eventually("the group is set back", || {
            self.watcher.commit(&first_partition_at(0), CommitMode::Sync).is_ok()
        });
        self.link.cut();
        self.link.thaw();
    }
}

fn client(port: &Port, more: &[(&str, &str)]) -> ClientConfig {
    let mut config: ClientConfig = more.iter().map(|&(key, it)| (key.into(), it.into())).collect();
    config
        .set("bootstrap.servers", port.address.to_string())
        .set("reconnect.backoff.max.ms", "200");
    config
}

fn first_partition_at(offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(TOPIC, 0, Offset::Offset(offset)).unwrap();
    list
}

/// With the flags that make it start soonest.
fn java(folder: &TempDir) -> Command {
    let jars = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/tools/kafka/*");
    let flags = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xmx512m -Djava.net.preferIPv4Stack=true";
    let mut command = Command::new("java");
    command.args(flags.split(' ')).args(["-cp", jars]).current_dir(folder);
    command
}

const TOPIC: &str = "events";
const METHOD: (&str, &str) = ("centrifugo-method", "publish");
const PROPERTIES: &str = "
    process.roles=broker,controller
    node.id=1
    log.dirs=data
    controller.listener.names=CONTROLLER
    inter.broker.listener.name=OWN
    listener.security.protocol.map=OWN:PLAINTEXT,GATEWAYS:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL
    ssl.keystore.type=PEM
    ssl.keystore.location=keys.pem
    sasl.enabled.mechanisms=SCRAM-SHA-512
    listener.name.secure.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
    auto.create.topics.enable=false
    offsets.topic.replication.factor=1
    offsets.topic.num.partitions=1
    transaction.state.log.replication.factor=1
    transaction.state.log.min.isr=1
    transaction.state.log.num.partitions=1
    group.initial.rebalance.delay.ms=0
    broker.session.timeout.ms=4000
    broker.heartbeat.interval.ms=500
    log.cleaner.dedupe.buffer.size=2097152";
