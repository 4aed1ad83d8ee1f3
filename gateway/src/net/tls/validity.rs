//! The dates between which clients accept a certificate.

use anyhow::{Context, Result, ensure};
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

pub struct Validity(x509_parser::certificate::Validity);

impl Validity {
    /// Fails for a certificate that no client would accept on any date.
    pub(super) fn of(certificate: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate)
            .context("http_server.tls.cert_pem holds a certificate that cannot be read")?;
        ensure!(
            certificate.version() == X509Version::V3,
            "the certificate in http_server.tls.cert_pem is of X.509 version {}, which cannot name \
             its hosts; make one with `openssl req -x509 -addext subjectAltName=DNS:HOST`",
            certificate.version().0.saturating_add(1)
        );
        Ok(Self(certificate.validity().clone()))
    }

    pub fn expiry_unix_seconds(&self) -> i64 {
        self.0.not_after.timestamp()
    }

    /// Fails if clients would refuse the certificate now.
    pub fn check(&self) -> Result<()> {
        let (now, from, until) = (ASN1Time::now(), self.0.not_before, self.0.not_after);
        let certificate = "the certificate in http_server.tls.cert_pem";
        ensure!(now >= from, "{certificate} is not valid until {from}");
        ensure!(now <= until, "{certificate} expired on {until}");
        Ok(())
    }
}
