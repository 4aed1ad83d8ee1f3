//! The client's side of TLS, as a `tls` section describes it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doorbell_core::options::{ClientTls, read_pem};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Reads the files that `tls` names. An error begins with the key that is at fault.
pub fn client_config(tls: &ClientTls) -> Result<ClientConfig> {
    build(tls, !tls.insecure_skip_verify)
}

/// For a login that is bound to the certificate. Even a server whose certificate is not verified
/// must then prove that it has the key, or it could show another's and relay the login.
pub fn client_config_for_channel_binding(tls: &ClientTls) -> Result<ClientConfig> {
    build(tls, true)
}

fn build(tls: &ClientTls, checks_key: bool) -> Result<ClientConfig> {
    let provider = Arc::new(default_provider());
    let chain: Option<Arc<dyn ServerCertVerifier>> = match tls.server_ca_pem.as_str() {
        _ if tls.insecure_skip_verify => None,
        "" => Some(Arc::new(rustls_platform_verifier::Verifier::new(provider.clone())?)),
        pem => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(pem).context("server_ca_pem")?);
            let builder =
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
            Some(builder.build().context("server_ca_pem")?)
        }
    };
    let name = Some(tls.server_name.clone()).filter(|name| !name.is_empty());
    let name = name.map(ServerName::try_from).transpose().context("server_name")?;
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { chain, name, checks_key, algorithms };
    let builder = (ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?)
    .dangerous()
    .with_custom_certificate_verifier(Arc::new(verifier));
    if tls.cert_pem.is_empty() && tls.key_pem.is_empty() {
        return Ok(builder.with_no_client_auth());
    }
    let own = certificates(&tls.cert_pem).context("cert_pem")?;
    let key = read_pem(tls.key_pem.expose()).context("key_pem")?;
    let key =
        PrivateKeyDer::from_pem_slice(&key).ok().context("key_pem: it holds no private key")?;
    builder.with_client_auth_cert(own, key).context("key_pem")
}

fn certificates(value: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(&read_pem(value)?).flatten().collect();
    ensure!(!all.is_empty(), "it holds no certificate");
    Ok(all)
}

#[derive(Debug)]
struct Verifier {
    /// Without it, any certificate will do.
    chain: Option<Arc<dyn ServerCertVerifier>>,
    /// Takes the place of the host's name.
    name: Option<ServerName<'static>>,
    /// Without it, the certificate is not parsed, so one of X.509's first version will do.
    checks_key: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        let name = self.name.as_ref().unwrap_or(host);
        chain.verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.checks_key {
            true => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.checks_key {
            true => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
