//! The sections of the configuration for the ways in: `http_api`, `grpc_api` and `consumers`.

use std::time::Duration;

use doorbell_cluster::options::{Nats, Redis};
use doorbell_core::options::Secret;
use doorbell_core::section;
use doorbell_wire::options::Caller;
use http::{HeaderMap, Uri};
use serde::{Deserialize, Serialize};

use super::ingest::{self, Ingest};
pub use super::keys::ApiKey;

pub struct Options {
    pub http_api: HttpApi,
    #[cfg_attr(not(feature = "grpc"), expect(dead_code))]
    pub grpc_api: GrpcApi,
    pub ingest: Vec<Ingest>,
}

section! {
    HttpApi {
        key: Secret,
        keys: Vec<ApiKey>,
        insecure: bool,
        disabled: bool,
        /// Served on the public port, even if there is an internal one.
        external: bool,
        error_mode: ErrorMode,
        handler_prefix: String = "/api".into(),
    }
}

/// How the API reports an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ErrorMode {
    /// In the body of a success.
    #[default]
    #[serde(rename = "")]
    Body,
    /// By the protocol's own status.
    Transport,
}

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
    }

    /// Where an entry keeps the rest of a publication whose payload is the bare data.
    DataFields {
        enabled: bool,
        channels_value: String = "centrifugo-channels".into(),
        idempotency_key_value: String = "centrifugo-idempotency-key".into(),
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
    }

    /// [`DataFields`], as NATS has them.
    DataHeaders {
        enabled: bool,
        channels_header: String = "centrifugo-channels".into(),
        idempotency_key_header: String = "centrifugo-idempotency-key".into(),
        version_header: String = "centrifugo-version".into(),
        version_epoch_header: String = "centrifugo-version-epoch".into(),
        coalesce_key_header: String = "doorbell-coalesce-key".into(),
        tags_header_prefix: String = "centrifugo-tag-".into(),
    }

    MongoDb {
        url: Secret = "mongodb://127.0.0.1:27017".into(),
        database: String,
        collection: String,
        /// A template, such as `#{to}`.
        channel: String,
        /// A template. Empty means that nothing is coalesced.
        coalesce_key: String,
        /// Holds each consumer's lease and resume token.
        state_collection: String = "doorbell_consumers".into(),
    }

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

impl Options {
    /// Who a request is from, as far as its head shows.
    pub fn recognize(&self, uri: &Uri, headers: &HeaderMap) -> Caller {
        match self.http_api.access(uri, headers) {
            Some(_) => Caller::Backend,
            None => ingest::recognize(uri, headers, &self.ingest),
        }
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
            coalesce_key_value: headers.coalesce_key_header,
            tags_value_prefix: headers.tags_header_prefix,
        }
    }
}
