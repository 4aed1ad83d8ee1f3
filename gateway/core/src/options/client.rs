//! The `client` section: who may connect, and how connections are kept.

use std::time::Duration;

use super::proxy::DisconnectCode;
use super::{MIB, Pattern, Proxy, Secret};
use crate::section;

section! {
    Client {
        token: Token,
        subscription_token: Token,
        proxy: ClientProxies,
        session_check: SessionCheck,
        insecure: bool,
        allow_anonymous_connect_without_token: bool,
        disallow_anonymous_connection_tokens: bool,
        user_id_http_header: String,
        connect_include_server_time: bool,
        connect_code_to_unidirectional_disconnect: CodeTransforms,
        allowed_origins: Vec<String>,
        ping_interval: Duration = Duration::from_secs(25),
        /// Zero, which is written as a negative time, asks for no pongs.
        pong_timeout: Duration = Duration::from_secs(8),
        stale_close_delay: Duration = Duration::from_secs(10),
        expired_close_delay: Duration = Duration::from_secs(25),
        expired_sub_close_delay: Duration = Duration::from_secs(25),
        /// Zero is no limit.
        max_age: Duration,
        /// How much of `max_age` a client may be cut short by.
        max_age_jitter_percent: u8 = 20,
        history_max_publication_limit: usize = 300,
        recovery_max_publication_limit: usize = 300,
        queue_max_size: usize = MIB,
        channel_limit: usize = 128,
        /// How many of one connection's commands may wait for a backend or an engine at a time.
        concurrency: usize = 1,
        /// Zero is as many as there are descriptors for.
        connection_limit: usize,
        /// Zero is no limit.
        user_connection_limit: u32,
        /// New clients a second.
        connection_rate_limit: u32 = 200_000,
        subscribe_to_user_personal_channel: PersonalChannel,
    }

    /// How tokens are verified.
    Token {
        /// Only for subscription tokens, which otherwise share the connection tokens' settings.
        enabled: bool,
        hmac_secret_key: Secret,
        hmac_previous_secret_key: Secret,
        /// Unix seconds. Zero means for ever.
        hmac_previous_secret_key_valid_until: u64,
        rsa_public_key: String,
        ecdsa_public_key: String,
        /// A secret, because it may hold a password. With it, the other keys are not used.
        jwks_public_endpoint: Secret,
        audience: String,
        audience_regex: Pattern,
        issuer: String,
        issuer_regex: Pattern,
        /// Empty means `sub`.
        user_id_claim: String,
        issuers: Vec<Issuer>,
    }

    /// An OpenID Connect provider. A token that names it is checked by these rules alone.
    Issuer {
        url: String,
        audience: String,
        /// Empty means that of the `token` section.
        user_id_claim: String,
        /// Put before each user's id, to keep them apart from another provider's.
        user_prefix: String,
        /// How long a logout keeps the session's tokens out.
        revoke_for: Duration = Duration::from_secs(24 * 3600),
    }

    PersonalChannel {
        /// For the SDKs' endpoints. `/notify` always has the personal channel.
        enabled: bool,
        personal_channel_namespace: String,
        single_connection: bool,
    }

    /// A page of an existing site that says whose a browser's cookies are.
    SessionCheck {
        /// A secret, because it may hold a password. Empty is off.
        url: Secret,
        user_header: String = "X-User".into(),
        sid_header: String = "X-Session-Id".into(),
        /// The cookie whose value is the session's id, where the site sends no header for that.
        sid_cookie: String,
        /// The response header that lists channels besides the personal one.
        channels_header: String = "X-Channels".into(),
        /// Request headers to forward besides `Cookie` and `User-Agent`.
        http_headers: Vec<String>,
        timeout: Duration = Duration::from_secs(1),
        /// A private event waits for a new check if the last one is older than this.
        max_age: Duration = Duration::from_secs(300),
    }

    ClientProxies {
        connect: Proxy,
        refresh: Proxy,
    }

    CodeTransforms {
        enabled: bool,
        transforms: Vec<CodeTransform>,
    }

    CodeTransform {
        code: u32,
        to: DisconnectCode,
    }
}

impl Client {
    pub fn wants_pongs(&self) -> bool {
        !self.pong_timeout.is_zero()
    }
}

impl SessionCheck {
    pub fn is_on(&self) -> bool {
        !self.url.is_empty()
    }

    /// The names of the browser's headers that the site is shown.
    pub fn forwarded(&self) -> impl Iterator<Item = &str> {
        let listed = self.http_headers.iter().map(String::as_str);
        ["cookie", "user-agent"].into_iter().chain(listed).filter(|_| self.is_on())
    }
}

impl Token {
    /// Whether any token could ever verify.
    pub fn has_key(&self) -> bool {
        let has_public_key = !self.rsa_public_key.is_empty() || !self.ecdsa_public_key.is_empty();
        let has_provider = !self.jwks_public_endpoint.is_empty() || !self.issuers.is_empty();
        has_public_key || has_provider || !self.hmac_secret_key.is_empty()
    }

    pub fn has_audience(&self) -> bool {
        !self.audience.is_empty() || self.audience_regex.0.is_some()
    }
}
