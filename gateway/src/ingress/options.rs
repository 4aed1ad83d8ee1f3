//! The sections of the configuration for the ways in: `http_api` and `grpc_api`.

use std::sync::Arc;

use doorbell_core::options::Secret;
use doorbell_core::section;
use doorbell_wire::options::Caller;
use http::{HeaderMap, Uri};
use serde::{Deserialize, Serialize};

use super::ingest;
pub use super::keys::ApiKey;

pub struct Options {
    pub http_api: HttpApi,
    #[cfg_attr(not(feature = "grpc"), expect(dead_code))]
    pub grpc_api: GrpcApi,
    pub ingest: Vec<Arc<ingest::Entry>>,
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

impl ErrorMode {
    /// Whether a call gets its error as a status. A caller can ask for that in a header.
    pub(super) fn is_by_status(self, headers: &HeaderMap) -> bool {
        self == Self::Transport
            || headers.get("x-centrifugo-error-mode").is_some_and(|mode| mode == "transport")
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

impl Options {
    /// Who a request is from, as far as its head shows.
    pub fn recognize(&self, uri: &Uri, headers: &HeaderMap) -> Caller {
        match self.http_api.access(uri, headers) {
            Some(_) => Caller::Backend,
            None => ingest::recognize(uri, headers, &self.ingest),
        }
    }
}
