//! TLS 1.2 and 1.3. The handshake is rustls's, and the records that follow it are ours. Every
//! primitive is aws-lc's.

mod handshake;
mod records;
#[cfg(test)]
mod tests;
mod tickets;
mod validity;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use doorbell_core::options::read_pem;
use handshake::SecretCatcher;
pub use handshake::{Handshake, Progress};
pub use records::{Fault, PLAINTEXT_BYTES_MAX, Records};
#[cfg(test)]
pub use records::{Key, Suite};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::{ServerConfig, SupportedCipherSuite};
use tickets::Tickets;
pub use validity::Validity;

use super::options;

/// A certificate and its key, ready to serve with.
pub struct Identity {
    server: Arc<ServerConfig>,
    pub tickets: Arc<Tickets>,
    pub validity: Validity,
}

impl Identity {
    pub fn load(config: &options::Tls) -> Result<Self> {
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

        let tickets = Tickets::new(&config.ticket_keys).context("http_server.tls.ticket_keys")?;
        let tickets = Arc::new(tickets);

        let provider = CryptoProvider { cipher_suites: SUITES.to_vec(), ..default_provider() };
        let mut server = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, key)
            .context("http_server.tls.cert_pem and key_pem are not a usable pair")?;
        server.alpn_protocols = vec![b"http/1.1".to_vec()];
        server.ignore_client_order = true;
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.ticketer = tickets.clone();
        server.send_tls13_tickets = 1;
        server.enable_secret_extraction = true;
        server.key_log = Arc::new(SecretCatcher);
        Ok(Self { server: Arc::new(server), tickets, validity })
    }
}

/// In our order of preference. AES-128 comes with SHA-256, which processors have instructions for,
/// and is as strong as the key exchange.
static SUITES: [SupportedCipherSuite; 9] = [
    cipher_suite::TLS13_AES_128_GCM_SHA256,
    cipher_suite::TLS13_AES_256_GCM_SHA384,
    cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
    cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
    cipher_suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    cipher_suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
];
