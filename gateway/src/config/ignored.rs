//! Keys and variables that Doorbell does not have: typing mistakes, and features of Centrifugo's.

use std::fmt;

use serde_json::Value;
use wildmatch::WildMatch;

pub struct Ignored {
    /// A key's path, or a variable's name.
    pub name: String,
    pub nearest: String,
    /// It switches on something that the node cannot safely run without.
    pub essential: bool,
}

impl Ignored {
    /// One for each key under `path`, since an unknown section may hold both kinds.
    pub(super) fn all(path: String, value: &Value, nearest: &str, found: &mut Vec<Self>) {
        match value {
            Value::Object(section) if !section.is_empty() => {
                section.iter().for_each(|(key, value)| {
                    Self::all(format!("{path}.{key}"), value, nearest, found)
                });
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                for (index, item) in items.iter().enumerate() {
                    Self::all(format!("{path}[{index}]"), item, nearest, found);
                }
            }
            _ => found.push(Self {
                essential: is_essential(&path, value),
                name: path,
                nearest: nearest.into(),
            }),
        }
    }
}

impl fmt::Display for Ignored {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, nearest, essential } = self;
        match essential {
            true => write!(
                formatter,
                "{name:?} is not supported, and running without it would widen access or lose events"
            ),
            false => write!(
                formatter,
                "ignoring unknown or unsupported key {name:?}; the nearest is {nearest}"
            ),
        }
    }
}

/// `name` is a path or a variable's name without its prefix.
pub(super) fn is_essential(name: &str, value: &Value) -> bool {
    let is_off = match value {
        Value::String(text) => ["", "0", "false"].contains(&text.to_lowercase().as_str()),
        Value::Array(items) => items.is_empty(),
        other => other.is_null() || other == false || other == 0,
    };
    let name = name.trim_start_matches('_').to_lowercase().replace('.', "_");
    !is_off && ESSENTIAL.iter().any(|pattern| WildMatch::new(pattern).matches(&name))
}

const ESSENTIAL: &[&str] = &[
    // Events would not arrive, or not reach other nodes.
    "consumers_*_enabled",
    "consumers*_redis_stream_db",
    "consumers*_redis_stream_*_address",
    "broker_enabled",
    "presence_manager_enabled",
    "*subscribe_stream_proxy_enabled",
    // Traffic would be in the clear, or a peer unverified.
    "*tls_enabled",
    "*tls_autocert_enabled",
    "*tls_client_ca_pem",
    // A check on clients would be gone.
    "*_cel",
    "*rate_limit*_enabled",
    "user_block_enabled",
    "token_revoke_enabled",
    "user_tokens_invalidate_enabled",
    "client_token_jwks*",
    "client_subscription_token_jwks*",
    "http_api_jwks*",
    // The flat keys of earlier versions, which would all be passed over.
    "token_audience",
    "token_issuer",
    "proxy_*_endpoint",
];
