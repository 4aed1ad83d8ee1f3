//! The list `ingest`: routes that take another system's own JSON, and say how it becomes events.

use std::collections::BTreeMap;

use doorbell_core::options::Secret;
use doorbell_core::section;
use serde::{Deserialize, Serialize};

section! {
    /// Fields are named by paths, with dots. What is left unset is the preset's.
    Ingest {
        name: String,
        preset: Preset,
        /// Any of these will do, as a Basic password, a Bearer token, or the key of an HMAC of the body.
        key: Vec<Secret>,
        signature_header: String = "X-Signature".into(),
        /// A template, such as `#{user}`.
        channel: String,
        /// The list whose items are the events. Empty means the body, be it one event or a list.
        each: String,
        /// Patterns that an event's fields must match.
        filter: BTreeMap<String, String>,
        /// Empty means all of them.
        fields: Vec<String>,
        /// Published fields that hold a mail header, in MIME's encoding.
        mime_fields: Vec<String>,
        /// For the values that go into the channel's name.
        lowercase: bool,
        /// These three are templates.
        idempotency_key: String,
        coalesce_key: String,
        coalesce_version: String,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    #[default]
    #[serde(rename = "")]
    None,
    Dovecot,
    #[serde(rename = "dovecot-lua")]
    DovecotLua,
    Stalwart,
}
