//! A fresh self-signed certificate for 127.0.0.1.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, default_provider};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, SupportedCipherSuite, SupportedProtocolVersion};
use tempfile::TempDir;

use super::{Gateway, Value};

pub struct Certificate(TempDir);

impl Certificate {
    pub fn new() -> Self {
        let certificate = Self(TempDir::new().unwrap());
        certificate.renew();
        certificate
    }

    /// Writes another certificate and key over this one's files.
    pub fn renew(&self) {
        self.renew_for(2000..2100);
    }

    /// Like [`Self::renew`], for the time from the start of one year to the start of another.
    pub fn renew_for(&self, years: Range<i32>) {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.not_before = date_time_ymd(years.start, 1, 1);
        params.not_after = date_time_ymd(years.end, 1, 1);
        let key = KeyPair::generate().unwrap();
        fs::write(self.path(), params.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(self.key_path(), key.serialize_pem()).unwrap();
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("site.pem")
    }

    pub fn key_path(&self) -> PathBuf {
        self.0.path().join("site.pem.key")
    }

    pub fn pem(&self) -> String {
        fs::read_to_string(self.path()).unwrap()
    }

    /// Adds what makes the public port serve this certificate. The API gets a plain port.
    pub fn settings(&self, mut settings: Value) -> Value {
        settings["http_server.internal_port"] = 0.into();
        settings["http_server.tls.enabled"] = true.into();
        settings["http_server.tls.cert_pem"] = self.path().to_str().into();
        settings["http_server.tls.key_pem"] = self.key_path().to_str().into();
        settings
    }

    pub fn gateway(&self, settings: Value) -> Gateway {
        Gateway::with(self.settings(settings))
    }

    /// A client that trusts only the certificate as it is now, and keeps the tickets it is given.
    pub fn client(&self, version: &'static SupportedProtocolVersion) -> Arc<ClientConfig> {
        self.client_with(ALL_CIPHER_SUITES, version)
    }

    pub fn client_with(
        &self,
        suites: &[SupportedCipherSuite],
        version: &'static SupportedProtocolVersion,
    ) -> Arc<ClientConfig> {
        let provider = CryptoProvider { cipher_suites: suites.to_vec(), ..default_provider() };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_protocol_versions(&[version]).unwrap();
        builder.with_root_certificates(roots).with_no_client_auth().into()
    }
}
