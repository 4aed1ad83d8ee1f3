//! The sections `bus` and `engine`, and the keys that say where a broker is, which consumers share.

use doorbell_core::options::{ClientTls, Secret};
use doorbell_core::section;
use serde::{Deserialize, Serialize};

section! {
    Bus {
        /// A secret, because it may hold a password.
        url: Secret,
        subject: String = "doorbell.publish".into(),
        affects_readiness: bool = true,
        redis: Redis,
        nats: Nats,
    }

    Engine {
        r#type: EngineType,
        redis: RedisEngine,
        nats: NatsEngine,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineType {
    #[default]
    Memory,
    Redis,
    Nats,
}

section! {
    RedisEngine {
        #[serde(flatten)]
        servers: Redis,
        prefix: String = PREFIX.into(),
    }

    NatsEngine {
        #[serde(flatten)]
        servers: Nats,
        prefix: String = PREFIX.into(),
        replicas: usize = 1,
    }

    /// An address is `HOST:PORT`, or a `redis://` or `rediss://` URL, which may hold a password.
    Redis {
        /// One at most. With no address of any kind, it is 127.0.0.1:6379.
        address: Vec<Secret>,
        cluster_address: Vec<Secret>,
        sentinel_address: Vec<Secret>,
        sentinel_master_name: String,
        sentinel_user: String,
        sentinel_password: Secret,
        user: String,
        password: Secret,
        db: u32,
        tls: RedisTls,
        sentinel_tls: RedisTls,
    }

    Nats {
        /// One or several, with commas between them.
        url: Secret = "nats://127.0.0.1:4222".into(),
        credentials_file: String,
        /// It holds a user's seed.
        nkey_file: String,
        username: String,
        password: Secret,
        token: Secret,
        tls: ClientTls,
    }

    /// The part of [`ClientTls`] that the Redis library can be given.
    RedisTls {
        enabled: bool,
        /// A path, or the PEM text. Empty means the system's certificates.
        server_ca_pem: String,
    }
}

impl Bus {
    /// Its keys, if it is on Redis.
    pub fn redis(&self) -> Redis {
        let address = Some(self.url.clone()).filter(|url| !url.is_empty());
        Redis { address: address.into_iter().collect(), ..self.redis.clone() }
    }

    pub fn is_on(&self) -> bool {
        !self.url.is_empty()
            || self.redis.cluster_address.len() + self.redis.sentinel_address.len() > 0
    }
}

const PREFIX: &str = "doorbell";
