//! The dates between which clients accept a certificate.

use anyhow::{Context, Result, ensure};
use x509_parser::time::ASN1Time;

pub struct Validity(x509_parser::certificate::Validity);

impl Validity {
    pub(super) fn of(certificate: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate)
            .context("http_server.tls.cert_pem holds a certificate that cannot be read")?;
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
