//! Whose certificates the generator believes, and the one that it makes for its own gateways.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use reqwest::redirect::Policy;
use rustls::CertificateError;
use rustls::DEFAULT_VERSIONS;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::protocol::has_tls;

#[derive(Clone, Deserialize, Serialize)]
pub enum Trust {
    /// The authorities of this host.
    System,
    /// These certificates alone, in PEM.
    Only(String),
    /// The same, with TLS 1.3 and X25519 alone, so that servers of any make have the same work.
    OnlyAlike(String),
    Anybody,
}

impl Trust {
    pub fn read(path: &Path) -> Result<Self> {
        let pem = std::fs::read_to_string(path).map_err(anyhow::Error::new);
        let trust = pem.and_then(|pem| roots(&pem).map(|_| Self::Only(pem)));
        trust.with_context(|| format!("cannot use {} (check --ca)", path.display()))
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        let (mut provider, mut versions) = (default_provider(), DEFAULT_VERSIONS.to_vec());
        if let Self::OnlyAlike(_) = self {
            (provider.kx_groups, versions) = (vec![kx_group::X25519], vec![&TLS13]);
        }
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&versions)?;
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        let builder = match self {
            Self::System => builder.with_platform_verifier()?,
            Self::Only(pem) | Self::OnlyAlike(pem) => builder.with_root_certificates(roots(pem)?),
            Self::Anybody => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(Credulous(algorithms))),
        };
        let mut config = builder.with_no_client_auth();
        // Real clients cannot use each other's tickets, so every handshake is a full one.
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub fn http_client(&self) -> Result<reqwest::ClientBuilder> {
        // A proxy would be measured along with the gateway, and a redirect would carry keys away.
        let client = reqwest::Client::builder().no_proxy().redirect(Policy::none());
        Ok(client.tls_backend_preconfigured(self.client_config()?))
    }
}

/// The name that the certificate behind `url` must bear, or `None` if it has no TLS.
pub fn server_name(url: &Url) -> Result<Option<String>> {
    let name = match url.host().filter(|_| has_tls(url)) {
        None => return Ok(None),
        Some(Host::Ipv6(address)) => address.to_string(),
        Some(host) => host.to_string(),
    };
    ServerName::try_from(name.as_str()).context("--url has a host that TLS cannot name")?;
    Ok(Some(name))
}

/// What to look at after a failure of TLS.
pub fn hint(error: &Error) -> &'static str {
    match error {
        Error::InvalidCertificate(CertificateError::Other(_)) => {
            " (check --ca, or give --insecure; a server's own certificate must not be marked as a CA)"
        }
        Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => {
            " (check the host in --url, or give --insecure)"
        }
        Error::InvalidCertificate(_) => " (check --ca, or give --insecure)",
        Error::InvalidMessage(_) => " (check --url: does this port speak TLS?)",
        _ => "",
    }
}

/// A self-signed ECDSA P-256 certificate for 127.0.0.1, and its key, both in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn generate() -> Result<Self> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let made = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?.self_signed(&key)?;
        Ok(Self { certificate: made.pem(), key: key.serialize_pem() })
    }
}

fn roots(pem: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate?)?;
    }
    ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(roots)
}

/// Takes any certificate, and checks only that the server has its key.
#[derive(Debug)]
struct Credulous(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Credulous {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A handshake costs several times as much on P-384, which would spoil every sizing with TLS.
    #[test]
    fn the_certificate_is_on_the_curve_that_the_manual_names() {
        let key = rcgen::KeyPair::from_pem(&Identity::generate().unwrap().key).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
}
