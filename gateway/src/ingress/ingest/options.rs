//! The list `ingest`: routes that take another system's own JSON, and say how it becomes events.

use doorbell_core::options::Secret;
use doorbell_core::section;
use serde::{Deserialize, Serialize};

use crate::ingress::mapping::Rules;

section! {
    Ingest {
        name: String,
        preset: Preset,
        /// Any of these will do, as a Basic password, a Bearer token, or the key of an HMAC of the body.
        key: Vec<Secret>,
        signature_header: String = "X-Signature".into(),
        /// What is left unset is the preset's.
        #[serde(flatten)]
        rules: Rules,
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
