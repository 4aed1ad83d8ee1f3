//! librdkafka: how it is set up, what it reports, and how it is closed.

use std::ops::Deref;
use std::sync::{Arc, Once};

use anyhow::{Context, Result, bail, ensure};
use doorbell_core::options::{KIB, read_pem};
use doorbell_core::{is_name, throttled};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, StreamConsumer,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::ingress::consumer::SILENCE_MAX;
use crate::ingress::consumer::options::Kafka;

/// A member of the group. When it is dropped, it commits what is stored and leaves.
pub struct Member(Option<StreamConsumer<Observer>>);

/// Hears what the library reports apart from records.
pub struct Observer {
    consumer: String,
    /// Held until the library has closed.
    _token: Arc<()>,
    first_assignment: Once,
    last_error: Mutex<Option<String>>,
    losses: Mutex<Vec<Loss>>,
}

/// The group's offset is no longer in a partition.
pub struct Loss {
    topic: String,
    partition: i32,
    pub cause: String,
}

impl Member {
    pub async fn join(
        settings: &ClientConfig,
        topics: &[String],
        consumer: &str,
        token: Arc<()>,
    ) -> Result<Self> {
        let (settings, (last_error, losses)) = (settings.clone(), Default::default());
        let observer = Observer {
            consumer: consumer.into(),
            _token: token,
            first_assignment: Once::new(),
            last_error,
            losses,
        };
        // It reads the system's certificates, and waits for its threads to start.
        let create = move || settings.create_with_context(observer).map(|it| Self(Some(it)));
        let member = tokio::task::spawn_blocking(create).await??;
        member.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(member)
    }

    /// Moves the group to the oldest record of each partition that had a loss, and leaves. The
    /// library commits only forward and only after a record, so it would find the same loss again.
    pub async fn start_over(self, losses: Vec<Loss>) -> Result<()> {
        let commit = move || {
            let mut oldest = TopicPartitionList::new();
            for Loss { topic, partition, .. } in losses {
                let (first, _) = self.fetch_watermarks(&topic, partition, SILENCE_MAX)?;
                oldest.add_partition_offset(&topic, partition, Offset::Offset(first))?;
            }
            self.store_offsets(&oldest)?;
            Ok(self.commit(&oldest, CommitMode::Sync)?)
        };
        tokio::task::spawn_blocking(commit).await?
    }
}

impl Deref for Member {
    type Target = StreamConsumer<Observer>;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Leaving waits for the broker, which may be away.
        let consumer = self.0.take();
        std::thread::spawn(move || drop(consumer));
    }
}

impl Observer {
    /// The library's own words for the error that it has just returned, which name the broker or the topic.
    pub fn explain(&self, error: &KafkaError) -> String {
        self.last_error.lock().take().unwrap_or_else(|| error.to_string())
    }

    /// Those since the last call.
    pub fn take_losses(&self) -> Vec<Loss> {
        std::mem::take(&mut self.losses.lock())
    }
}

impl Loss {
    /// The library's log has the only sign that it has gone on from another offset than the group's.
    /// It comes before the records that follow. A gap in offsets is no sign, since compaction and
    /// transactions leave those too.
    fn from_log(line: &str) -> Option<Self> {
        let (topic, partition) = line.split_once("]: offset reset")?.0.split_once(" [")?;
        Some(Self { topic: topic.into(), partition: partition.parse().ok()?, cause: line.into() })
    }
}

impl ClientContext for Observer {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        // Each line begins with the name of a thread of the library's.
        let cause = line.split_once("]: ").map_or(line, |(_, rest)| rest);
        match (facility, Loss::from_log(cause)) {
            ("OFFSET", Some(loss)) => self.losses.lock().push(loss),
            // A failed connection comes as an error too.
            ("CONFWARN" | "FAIL", _) => {}
            _ => throttled!(warn, consumer = self.consumer, cause, "trouble with Kafka"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // "All brokers are down" follows the error of each broker, which says more.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = Some(reason.into());
        }
    }
}

impl ConsumerContext for Observer {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance) {
        if let Rebalance::Assign(_) = rebalance {
            self.first_assignment
                .call_once(|| tracing::info!(consumer = self.consumer, "consuming"));
        }
    }
}

/// Checks the keys, and reads the files that they name.
pub fn settings(config: &Kafka) -> Result<ClientConfig> {
    let is_set = !config.brokers.is_empty()
        && !config.topics.is_empty()
        && !config.consumer_group.is_empty();
    ensure!(is_set, "set kafka.brokers, kafka.topics and kafka.consumer_group");
    for topic in &config.topics {
        ensure!(is_name(topic, "._-"), "kafka.topics: {topic:?} is not the name of one topic");
    }
    let (wait, dial) = (config.fetch_max_wait.as_millis(), config.dial_timeout.as_millis());
    ensure!(wait <= 5000, "kafka.fetch_max_wait must be at most 5s");
    ensure!((1000..=300_000).contains(&dial), "kafka.dial_timeout must be from 1s to 5m");
    let is_valid = (KIB..=512 * KIB * KIB).contains(&config.fetch_max_bytes);
    ensure!(is_valid, "kafka.fetch_max_bytes must be from 1 KiB to 512 MiB");
    let isolation =
        if config.fetch_read_uncommitted { "read_uncommitted" } else { "read_committed" };

    let mut settings: ClientConfig =
        FIXED.iter().map(|&(key, it)| (key.into(), it.into())).collect();
    settings
        .set_log_level(RDKafkaLogLevel::Warning)
        .set("bootstrap.servers", config.brokers.join(","))
        .set("group.id", &config.consumer_group)
        .set("isolation.level", isolation)
        .set("fetch.wait.max.ms", wait.to_string())
        .set("fetch.max.bytes", config.fetch_max_bytes.to_string())
        .set("queued.min.messages", config.partition_queue_max_size.min(10_000_000).to_string())
        .set("socket.connection.setup.timeout.ms", dial.to_string())
        .set("socket.timeout.ms", SILENCE_MAX.as_millis().to_string());
    if !config.instance_id.is_empty() {
        settings.set("group.instance.id", &config.instance_id);
    }
    secure(&mut settings, config)?;
    Ok(settings)
}

fn secure(settings: &mut ClientConfig, config: &Kafka) -> Result<()> {
    let (tls, mechanism) = (&config.tls, config.sasl_mechanism.to_uppercase());
    let has_login = !config.sasl_user.is_empty() && !config.sasl_password.is_empty();
    match mechanism.as_str() {
        "" => ensure!(config.sasl_user.is_empty(), "kafka.sasl_user needs kafka.sasl_mechanism"),
        "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => {
            ensure!(
                has_login,
                "kafka.sasl_mechanism needs kafka.sasl_user and kafka.sasl_password"
            );
            settings
                .set("sasl.mechanism", &mechanism)
                .set("sasl.username", &config.sasl_user)
                .set("sasl.password", config.sasl_password.expose());
        }
        _ => bail!(
            "kafka.sasl_mechanism: {:?} is not supported: choose plain, scram-sha-256 or scram-sha-512",
            config.sasl_mechanism
        ),
    }
    let layer = if tls.is_on() { "ssl" } else { "plaintext" };
    let sasl = if mechanism.is_empty() { "" } else { "sasl_" };
    settings.set("security.protocol", format!("{sasl}{layer}"));
    if !tls.is_on() {
        return Ok(());
    }
    // The library would find fault with the files only once it was started.
    doorbell_cluster::tls::client_config(tls).context("kafka.tls")?;
    let files = [
        ("ssl.ca.pem", &*tls.server_ca_pem),
        ("ssl.certificate.pem", &tls.cert_pem),
        ("ssl.key.pem", tls.key_pem.expose()),
    ];
    for (key, value) in files.into_iter().filter(|(_, value)| !value.is_empty()) {
        settings.set(key, String::from_utf8_lossy(&read_pem(value)?));
    }
    if tls.insecure_skip_verify {
        settings
            .set("enable.ssl.certificate.verification", "false")
            .set("ssl.endpoint.identification.algorithm", "none");
    }
    Ok(())
}

const FIXED: &[(&str, &str)] = &[
    ("client.id", "doorbell"),
    ("enable.metrics.push", "false"),
    // What is committed is what we have stored, and not what the library has handed us.
    ("enable.auto.offset.store", "false"),
    ("auto.commit.interval.ms", "250"),
    // From the end, a new partition's first records would be missed.
    ("auto.offset.reset", "earliest"),
    // As in Centrifugo, so that both can be in one group during a move.
    ("partition.assignment.strategy", "cooperative-sticky"),
    // The shortest session that a broker allows by default.
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "1000"),
    // A node that takes nothing for this long gives up its partitions.
    ("max.poll.interval.ms", "30000"),
    ("reconnect.backoff.max.ms", "1000"),
    // This is how soon a new topic or partition is found.
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "5"),
    // It limits only producers, but `fetch.max.bytes` may not be below it.
    ("message.max.bytes", "1000"),
];
