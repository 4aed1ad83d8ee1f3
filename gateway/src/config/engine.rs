//! The `engine` section: where history lives, when several nodes share it.

use serde::{Deserialize, Serialize};

use super::{Secret, section};

section! {
    Engine {
        r#type: EngineType,
        redis: Redis,
        nats: Nats,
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
        prefix: String = PREFIX.into(),
    }
}

section! {
    RedisTls {
        enabled: bool,
        /// A path, or the PEM text. Empty means the system's certificates.
        server_ca_pem: String,
    }
}

section! {
    Nats {
        url: Secret = "nats://127.0.0.1:4222".into(),
        prefix: String = PREFIX.into(),
        replicas: usize = 1,
    }
}

const PREFIX: &str = "doorbell";
