//! The verdict on each key and variable that Doorbell does not have.
//!
//! A name that we do not understand may be the one that was meant to turn on TLS or a check on
//! tokens. So only two kinds get by with a warning: a key of Centrifugo 6 that a node can safely run
//! without, and a variable that is nothing like a key.

use anyhow::{Result, ensure};
use serde_json::Value;
use wildmatch::WildMatch;

use super::catalog::{Catalog, flat, join, key_of};
use super::environment::Unused;

pub struct Review {
    catalog: Catalog,
    warnings: Vec<String>,
    refusals: Vec<String>,
}

impl Review {
    pub fn new(schema: &Value) -> Self {
        Self { catalog: Catalog::new(schema), warnings: Vec::new(), refusals: Vec::new() }
    }

    /// Judges each key under `path`, since an unknown section may hold keys of several kinds.
    pub fn handle_key(&mut self, path: &str, value: &Value) {
        let key = key_of(path);
        let (flat_key, is_empty) = (&flat(&key), value.is_null() || value == "");
        let is_centrifugo_key = self.catalog.is_centrifugo_key(&key);
        match value {
            Value::Array(items) if items.iter().any(Value::is_object) && !is_map(&key) => {
                for (index, item) in items.iter().enumerate() {
                    self.handle_key(&format!("{path}[{index}]"), item);
                }
            }
            _ if is_centrifugo_key && is_empty => {}
            _ if is_centrifugo_key => self.unsupported(path, flat_key, value),
            Value::Object(section) if !section.is_empty() => {
                section.iter().for_each(|(key, value)| self.handle_key(&join(path, key), value));
            }
            _ if (is_empty || value.is_object()) && self.catalog.is_centrifugo_section(&key) => {}
            _ => match self.meant(flat_key).or_else(|| self.catalog.misplaced(&key)) {
                Some(meant) => self.refuse_key(path, &format!("did you mean {meant}?")),
                None if is_essential(flat_key, value) => self.unsupported(path, flat_key, value),
                None => self.refuse_key(path, "neither Doorbell nor Centrifugo 6 has it"),
            },
        }
    }

    /// Refuses a plain value that stands where a section belongs, as `engine = "redis"` once did.
    pub fn handle_flat_section(&mut self, path: &str) {
        let key = key_of(path);
        let successor = self.catalog.successor(&flat(&key)).filter(|&successor| successor != key);
        let hint = successor.map(|key| format!("; did you mean {key}?")).unwrap_or_default();
        self.refusals.push(format!("{path}: expected a section of keys{hint}"));
    }

    /// `is_set` tells whether the variable for a key, given in flat form, has a value.
    pub fn handle_variable(&mut self, variable: &Unused, is_set: impl Fn(&str) -> bool) {
        let Unused { name, key, value } = variable;
        let value = &value.as_str().into();
        let (catalog, tidy) = (&self.catalog, &tidy(key));
        let ignoring = format!("ignoring the variable {name:?}, which names no key");
        if is_service_link(variable) {
            return self.warnings.push(ignoring);
        }
        if catalog.find(key).is_some_and(|key| !catalog.is_ours(key)) {
            return self.unsupported(name, key, value);
        }
        if let Some(meant) = self.meant(tidy) {
            let prefix = name.split('_').next().unwrap_or_default();
            let spelling = flat(meant).replace("[]", "_<name>").to_uppercase();
            let hint = format!("did you mean {prefix}_{spelling}, which sets {meant}?");
            // An environment that is shared with a backend often has the API key under both names.
            let is_needed = !is_set(&flat(meant))
                && (catalog.is_ours(meant) || is_essential(&flat(meant), value));
            return match is_needed {
                true => self.refusals.push(format!("unknown variable {name:?}; {hint}")),
                false => self.warnings.push(format!("{ignoring}; {hint}")),
            };
        }
        if let Some(list) = catalog.list_of(tidy) {
            self.refusals.push(format!("the variable {name:?} names no item of the list {list}"));
        } else if is_essential(tidy, value) {
            self.unsupported(name, tidy, value);
        } else if catalog.resembles(tidy) {
            self.refusals.push(format!(
                "unknown variable {name:?}; a variable's name must hold the whole path of a key"
            ));
        } else {
            self.warnings.push(ignoring);
        }
    }

    /// Returns the warnings, or fails with every refusal.
    pub fn finish(self) -> Result<Vec<String>> {
        ensure!(self.refusals.is_empty(), self.refusals.join("\n"));
        Ok(self.warnings)
    }

    fn refuse_key(&mut self, path: &str, hint: &str) {
        self.refusals.push(format!("unknown key {path:?}; {hint}"));
    }

    fn meant(&self, name: &str) -> Option<&str> {
        self.catalog.successor(name).or_else(|| self.catalog.nearest(name))
    }

    fn unsupported(&mut self, name: &str, key: &str, value: &Value) {
        match is_essential(key, value) {
            true => self.refusals.push(format!(
                "{name:?} is not supported, and running without it would widen access or lose events"
            )),
            false => self.warnings.push(format!("ignoring the unsupported key {name:?}")),
        }
    }
}

/// Whether `value` switches on something that a node cannot safely run without. `key` is flat.
fn is_essential(key: &str, value: &Value) -> bool {
    let is_off = match value {
        Value::String(text) if key.ends_with("subscription_type") => text == "stream",
        Value::String(text) => {
            ["", "0", "false", "no", "off", "[]"].contains(&text.trim().to_lowercase().as_str())
        }
        Value::Array(items) => items.is_empty(),
        other => other.is_null() || other == false || other == 0,
    };
    !is_off && ESSENTIAL.iter().any(|pattern| WildMatch::new(pattern).matches(key))
}

/// Centrifugo's maps may be written as lists of `key` and `value`, which are not keys of its own.
fn is_map(key: &str) -> bool {
    key.ends_with(".static_metadata") || key.ends_with(".channel_replacements")
}

/// Kubernetes sets variables for each Service, so one called `doorbell` yields `DOORBELL_PORT`.
fn is_service_link(Unused { name, value, .. }: &Unused) -> bool {
    let patterns = ["*_SERVICE_HOST", "*_SERVICE_PORT*", "*_PORT_*_TCP*", "*_PORT_*_UDP*"];
    patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name))
        || (name.ends_with("_PORT") && value.contains("://"))
}

/// Some frameworks put two underscores between the parts of a path.
fn tidy(key: &str) -> String {
    key.split('_').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

const ESSENTIAL: &[&str] = &[
    // Events would not arrive, or not reach other nodes.
    "broker_enabled",
    "controller_enabled",
    "presence_manager_enabled",
    "*subscribe_stream_proxy_enabled",
    // A map or a shared poll would become an ordinary channel, under other rules of access.
    "*subscription_type",
    // Traffic would be in the clear, or a peer unverified.
    "*tls_enabled",
    "*tls_autocert_enabled",
    "*tls_client_ca_pem",
    // A check on clients would be gone. These are keys of Centrifugo PRO.
    "*_cel",
    "*rate_limit*_enabled",
    "user_block_enabled",
    "token_revoke_enabled",
    "user_tokens_invalidate_enabled",
    "client_token_jwks*",
    "client_subscription_token_jwks*",
    "http_api_jwks*",
];
