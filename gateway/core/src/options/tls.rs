//! TLS towards a server of the operator's: a broker, a database or a webhook.

use super::Secret;
use crate::section;

section! {
    /// Each `_pem` key is a path, or the PEM text itself.
    ClientTls {
        enabled: bool,
        /// The authorities to trust. Empty means the system's.
        server_ca_pem: String,
        /// The certificate that Doorbell shows, and its key.
        cert_pem: String,
        key_pem: Secret,
        /// The name that the server's certificate must have. Empty means the host that is dialled.
        server_name: String,
        insecure_skip_verify: bool,
    }
}

impl ClientTls {
    pub fn is_on(&self) -> bool {
        self.enabled || !self.server_ca_pem.is_empty()
    }
}

/// Reads a key whose value is the PEM text itself, or the path of a file that holds it.
pub fn read_pem(value: &str) -> std::io::Result<Vec<u8>> {
    let cause = |cause| format!("it is neither PEM text nor a file that can be read: {cause}");
    match value {
        "" => Err(std::io::Error::other("it is not set")),
        _ if value.contains("-----BEGIN") => Ok(value.into()),
        path => std::fs::read(path).map_err(|error| std::io::Error::other(cause(error))),
    }
}
