//! The list `consumers`.

use std::time::Duration;

use doorbell_cluster::options::{Nats, Redis};
use doorbell_core::options::{ClientTls, MIB, Secret};
use doorbell_core::section;

use crate::ingress::mapping::Rules;

section! {
    /// A durable source. Of its sections, only the one that `type` names is read. Each has the keys
    /// of a mapping, for messages that are another system's documents and not commands.
    Consumer {
        name: String,
        enabled: bool,
        r#type: String,
        redis_stream: RedisStream,
        nats_jetstream: JetStream,
        kafka: Kafka,
        postgresql: PostgreSql,
        mongodb: MongoDb,
    }

    /// Where Socket.IO's emitters and servers publish.
    Emitted {
        #[serde(flatten)]
        servers: Redis,
        /// What their channels' names begin with.
        key: String = "socket.io".into(),
    }

    RedisStream {
        #[serde(flatten)]
        servers: Redis,
        streams: Vec<String>,
        consumer_group: String,
        /// How long a silent node keeps a stream from the others.
        visibility_timeout: Duration = Duration::from_secs(5),
        payload_value: String = "payload".into(),
        method_value: String = "method".into(),
        publication_data_mode: DataFields,
        #[serde(flatten)]
        mapping: Rules,
    }

    /// Where an entry keeps the rest of a publication whose payload is the bare data.
    DataFields {
        enabled: bool,
        channels_value: String = "centrifugo-channels".into(),
        idempotency_key_value: String = "centrifugo-idempotency-key".into(),
        delta_value: String = "centrifugo-delta".into(),
        version_value: String = "centrifugo-version".into(),
        version_epoch_value: String = "centrifugo-version-epoch".into(),
        coalesce_key_value: String = "doorbell-coalesce-key".into(),
        tags_value_prefix: String = "centrifugo-tag-".into(),
    }

    JetStream {
        #[serde(flatten)]
        servers: Nats,
        stream_name: String,
        subjects: Vec<String>,
        durable_consumer_name: String,
        use_existing_consumer: bool,
        deliver_policy: String = "new".into(),
        /// With more than one, messages can overtake each other. With one, none is coalesced.
        max_ack_pending: u32 = 1,
        method_header: String = "centrifugo-method".into(),
        publication_data_mode: DataHeaders,
        #[serde(flatten)]
        mapping: Rules,
    }

    /// [`DataFields`], as NATS and Kafka have them.
    DataHeaders {
        enabled: bool,
        channels_header: String = "centrifugo-channels".into(),
        idempotency_key_header: String = "centrifugo-idempotency-key".into(),
        delta_header: String = "centrifugo-delta".into(),
        version_header: String = "centrifugo-version".into(),
        version_epoch_header: String = "centrifugo-version-epoch".into(),
        coalesce_key_header: String = "doorbell-coalesce-key".into(),
        tags_header_prefix: String = "centrifugo-tag-".into(),
    }

    Kafka {
        brokers: Vec<String>,
        topics: Vec<String>,
        consumer_group: String,
        /// For static membership. Each node needs its own.
        instance_id: String,
        max_poll_records: usize = 100,
        fetch_max_wait: Duration = Duration::from_millis(500),
        fetch_max_bytes: usize = 16 * MIB,
        fetch_read_uncommitted: bool,
        /// With so many records fetched and waiting, no more are fetched.
        partition_queue_max_size: usize = 1000,
        dial_timeout: Duration = Duration::from_secs(3),
        sasl_mechanism: String,
        sasl_user: String,
        sasl_password: Secret,
        tls: ClientTls,
        method_header: String = "centrifugo-method".into(),
        publication_data_mode: DataHeaders,
        #[serde(flatten)]
        mapping: Rules,
    }

    PostgreSql {
        dsn: Secret,
        outbox_table_name: String,
        num_partitions: u16 = 1,
        partition_select_limit: u32 = 100,
        partition_poll_interval: Duration = Duration::from_millis(300),
        partition_notification_channel: String,
        /// For where `dsn` leads to a pooler, through which LISTEN does not work.
        partition_notification_dsn: Secret,
        /// It changes nothing, since a node never waits for a lock.
        use_try_lock: bool,
        tls: ClientTls,
        #[serde(flatten)]
        mapping: Rules,
    }

    MongoDb {
        url: Secret = "mongodb://127.0.0.1:27017".into(),
        database: String,
        collection: String,
        /// Holds each consumer's lease and resume token.
        state_collection: String = "doorbell_consumers".into(),
        #[serde(flatten)]
        mapping: Rules,
    }
}

impl From<DataHeaders> for DataFields {
    fn from(headers: DataHeaders) -> Self {
        Self {
            enabled: headers.enabled,
            channels_value: headers.channels_header,
            idempotency_key_value: headers.idempotency_key_header,
            delta_value: headers.delta_header,
            version_value: headers.version_header,
            version_epoch_value: headers.version_epoch_header,
            coalesce_key_value: headers.coalesce_key_header,
            tags_value_prefix: headers.tags_header_prefix,
        }
    }
}

impl Emitted {
    pub fn is_on(&self) -> bool {
        self.servers != Redis::default()
    }
}
