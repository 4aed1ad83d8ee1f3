//! The `client` section: who may connect, and how connections are kept.

use std::time::Duration;

use super::{MIB, Secret, section};

section! {
    Client {
        token: Token,
        allowed_origins: Vec<String>,
        #[serde(with = "humantime_serde")]
        ping_interval: Duration = Duration::from_secs(25),
        #[serde(with = "humantime_serde")]
        pong_timeout: Duration = Duration::from_secs(8),
        #[serde(with = "humantime_serde")]
        stale_close_delay: Duration = Duration::from_secs(10),
        #[serde(with = "humantime_serde")]
        expired_close_delay: Duration = Duration::from_secs(25),
        queue_max_size: usize = MIB,
        channel_limit: usize = 128,
        /// Zero is as many as there are descriptors for.
        connection_limit: usize,
        /// Zero is no limit.
        user_connection_limit: u32,
        /// New clients a second.
        connection_rate_limit: u32 = 200_000,
        subscribe_to_user_personal_channel: PersonalChannel,
    }
}

section! {
    /// How tokens are verified.
    Token {
        hmac_secret_key: Secret,
        hmac_previous_secret_key: Secret,
        /// Unix seconds. Zero means for ever.
        hmac_previous_secret_key_valid_until: u64,
        rsa_public_key: String,
        ecdsa_public_key: String,
        audience: String,
        issuer: String,
    }
}

section! {
    PersonalChannel {
        personal_channel_namespace: String,
    }
}

impl Token {
    /// Whether any token could ever verify.
    pub fn has_key(&self) -> bool {
        [self.hmac_secret_key.expose(), &self.rsa_public_key, &self.ecdsa_public_key]
            .iter()
            .any(|key| !key.is_empty())
    }
}
