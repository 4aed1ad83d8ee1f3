//! TLS 1.2 and 1.3. All that touches rustls is in this folder.

mod connection;
mod records;
mod tickets;
mod validity;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;

use crate::config;
use tickets::SharedTickets;

pub use connection::Connection;
pub use records::PLAINTEXT_BYTES_MAX;
pub use validity::Validity;

/// A certificate and its key, ready to serve with.
pub struct Identity {
    server: Arc<ServerConfig>,
    pub validity: Validity,
}

impl Identity {
    pub fn load(config: &config::Tls) -> Result<Self> {
        let certificates = read_pem(&config.cert_pem).context("http_server.tls.cert_pem")?;
        let certificates: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(&certificates).collect();
        let certificates = certificates.ok().filter(|chain| !chain.is_empty());
        let certificates = certificates.context("http_server.tls.cert_pem holds no certificate")?;
        // Only the server's own certificate counts. Clients find a way around an expired
        // cross-signature, and some authorities have put one in their chains on purpose.
        let validity = Validity::of(&certificates[0])?;
        let key = read_pem(config.key_pem.expose()).context("http_server.tls.key_pem")?;
        // The parser's message could quote the key.
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| anyhow!("http_server.tls.key_pem holds no private key"))?;

        let mut server = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, key)
            .context("http_server.tls.cert_pem and key_pem are not a usable pair")?;
        server.alpn_protocols = vec![b"http/1.1".to_vec()];
        // A ticket is kept by the client, so resumption costs us no memory.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 1;
        server.enable_secret_extraction = true;
        server.ticketer = match &config.ticket_keys[..] {
            [] => Ticketer::new()?,
            secrets => {
                Arc::new(SharedTickets::new(secrets).context("http_server.tls.ticket_keys")?)
            }
        };
        Ok(Self { server: Arc::new(server), validity })
    }
}

/// A value is the PEM text itself, or the path of a file that holds it.
pub fn read_pem(value: &str) -> Result<Vec<u8>> {
    ensure!(!value.is_empty(), "it is not set");
    if value.contains("-----BEGIN") {
        Ok(value.into())
    } else {
        std::fs::read(value).context("it is neither PEM text nor a file that can be read")
    }
}
