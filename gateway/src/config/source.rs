//! The sections `consumers` and `grpc_api`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Config, ErrorMode, Secret, section};

section! {
    /// A durable source. Of its three sections, only the one that `type` names is read.
    Consumer {
        name: String,
        enabled: bool,
        r#type: String,
        redis_stream: RedisStream,
        nats_jetstream: JetStream,
        mongodb: MongoDb,
    }
}

section! {
    RedisStream {
        address: Vec<Secret> = vec!["redis://127.0.0.1:6379".into()],
        streams: Vec<String>,
        consumer_group: String,
        /// How long a silent node keeps a stream from the others.
        #[serde(with = "humantime_serde")]
        visibility_timeout: Duration = Duration::from_secs(5),
        payload_value: String = "payload".into(),
        method_value: String = "method".into(),
        publication_data_mode: DataFields,
    }
}

section! {
    /// Where an entry keeps the rest of a publication whose payload is the bare data.
    DataFields {
        enabled: bool,
        channels_value: String = "centrifugo-channels".into(),
        idempotency_key_value: String = "centrifugo-idempotency-key".into(),
        version_value: String = "centrifugo-version".into(),
        version_epoch_value: String = "centrifugo-version-epoch".into(),
        tags_value_prefix: String = "centrifugo-tag-".into(),
    }
}

section! {
    JetStream {
        url: Secret = "nats://127.0.0.1:4222".into(),
        credentials_file: String,
        username: String,
        password: Secret,
        token: Secret,
        stream_name: String,
        subjects: Vec<String>,
        durable_consumer_name: String,
        use_existing_consumer: bool,
        deliver_policy: String = "new".into(),
        /// With more than one, messages can overtake each other.
        max_ack_pending: u32 = 1,
        method_header: String = "centrifugo-method".into(),
        publication_data_mode: DataHeaders,
    }
}

section! {
    /// [`DataFields`], as NATS has them.
    DataHeaders {
        enabled: bool,
        channels_header: String = "centrifugo-channels".into(),
        idempotency_key_header: String = "centrifugo-idempotency-key".into(),
        version_header: String = "centrifugo-version".into(),
        version_epoch_header: String = "centrifugo-version-epoch".into(),
        tags_header_prefix: String = "centrifugo-tag-".into(),
    }
}

section! {
    MongoDb {
        url: Secret = "mongodb://127.0.0.1:27017".into(),
        database: String,
        collection: String,
        /// A template, such as `#{to}`.
        channel: String,
        /// Holds each consumer's lease and resume token.
        state_collection: String = "doorbell_consumers".into(),
    }
}

section! {
    GrpcApi {
        enabled: bool,
        /// Empty means every interface.
        address: String,
        port: u16 = 10000,
        key: Secret,
        /// Calls need no key.
        insecure: bool,
        error_mode: ErrorMode,
    }
}

impl Config {
    pub fn enabled_consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.consumers.iter().filter(|consumer| consumer.enabled)
    }

    /// The keys of each type of consumer are checked by its own reader.
    pub(super) fn validate_sources(&self) -> Result<()> {
        ensure!(
            cfg!(feature = "grpc") || !self.grpc_api.enabled,
            "grpc_api.enabled: this build has no gRPC; build with `--features grpc`"
        );
        let grpc = &self.grpc_api;
        ensure!(
            !grpc.enabled || grpc.insecure || !grpc.key.is_empty(),
            "grpc_api.enabled needs grpc_api.key, since http_api.key does not apply to gRPC. To let \
             anyone who reaches the port call the API, set grpc_api.insecure"
        );
        let mut names = HashSet::new();
        for Consumer { name, .. } in self.enabled_consumers() {
            ensure!(
                !name.is_empty() && names.insert(name),
                "consumers: each needs a name of its own"
            );
        }
        let on_nats = matches!(self.bus.url.expose().split_once("://"), Some(("nats" | "tls", _)));
        ensure!(
            names.is_empty() || !on_nats,
            "consumers cannot feed a NATS bus.url: it does not confirm a publish, so an event \
             could be acknowledged and then lost. Use an engine, or a Redis bus"
        );
        Ok(())
    }
}

impl From<DataHeaders> for DataFields {
    fn from(headers: DataHeaders) -> Self {
        Self {
            enabled: headers.enabled,
            channels_value: headers.channels_header,
            idempotency_key_value: headers.idempotency_key_header,
            version_value: headers.version_header,
            version_epoch_value: headers.version_epoch_header,
            tags_value_prefix: headers.tags_header_prefix,
        }
    }
}
