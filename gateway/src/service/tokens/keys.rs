//! Verification keys, each bound to the one algorithm that it may be used with.
//!
//! These are the crypto backend's own, not a JWT library's: they are parsed once rather than for
//! each token, and they cover ES512.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::hmac;
use aws_lc_rs::signature::{self, ParsedPublicKey, RsaPublicKeyComponents, VerificationAlgorithm};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    Hs256,
    Hs384,
    Hs512,
    Rs256,
    Rs384,
    Rs512,
    Ps256,
    Ps384,
    Ps512,
    Es256,
    Es384,
    Es512,
    #[serde(rename = "EdDSA")]
    EdDsa,
}

/// The keys that a token may have been signed with.
pub type KeyRing = Arc<[Key]>;

pub struct Key {
    pub algorithm: Algorithm,
    /// Unix seconds.
    pub valid_until: u64,
    material: Material,
}

enum Material {
    Secret(Box<hmac::Key>),
    Public(ParsedPublicKey),
}

/// Algorithms that take the same kind of public key.
type Family = &'static [(Algorithm, &'static dyn VerificationAlgorithm)];

impl Key {
    pub fn from_secret(secret: &str, valid_until: u64) -> impl Iterator<Item = Self> {
        HMAC.iter().map(move |&(algorithm, digest)| {
            let material = Material::Secret(Box::new(hmac::Key::new(digest, secret.as_bytes())));
            Self { algorithm, valid_until, material }
        })
    }

    /// One key for each algorithm of `family` that the PEM text fits. Of a certificate only the key
    /// counts, since the operator has chosen to trust it.
    pub fn from_pem(text: &str, family: Family) -> Result<Vec<Self>> {
        let pem = pem::parse(text).ok().context("it is not PEM text")?;
        let key = match pem.tag() {
            "CERTIFICATE" => {
                let (_, certificate) = x509_parser::parse_x509_certificate(pem.contents())
                    .context("its certificate cannot be read")?;
                certificate.tbs_certificate.subject_pki.raw
            }
            _ => pem.contents(),
        };
        let keys = Self::from_bytes(key, family);
        ensure!(!keys.is_empty(), "its {:?} block is not a public key of this kind", pem.tag());
        Ok(keys)
    }

    pub fn from_rsa_components(n: &[u8], e: &[u8]) -> Vec<Self> {
        // Some providers keep the sign byte that a big integer would need.
        let n = n.strip_prefix(&[0]).unwrap_or(n);
        let der = RsaPublicKeyComponents { n, e }.as_der();
        der.map(|der| Self::from_bytes(der.as_ref(), RSA)).unwrap_or_default()
    }

    /// From DER, or from a bare point.
    pub fn from_bytes(bytes: &[u8], family: Family) -> Vec<Self> {
        let parse = |&(algorithm, parameters)| {
            let material = Material::Public(ParsedPublicKey::new(parameters, bytes).ok()?);
            Some(Self { algorithm, valid_until: u64::MAX, material })
        };
        family.iter().filter_map(parse).collect()
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        match &self.material {
            Material::Secret(key) => hmac::verify(key, message, signature).is_ok(),
            Material::Public(key) => key.verify_sig(message, signature).is_ok(),
        }
    }
}

static HMAC: [(Algorithm, hmac::Algorithm); 3] = [
    (Algorithm::Hs256, hmac::HMAC_SHA256),
    (Algorithm::Hs384, hmac::HMAC_SHA384),
    (Algorithm::Hs512, hmac::HMAC_SHA512),
];

pub static RSA: Family = &[
    (Algorithm::Rs256, &signature::RSA_PKCS1_2048_8192_SHA256),
    (Algorithm::Rs384, &signature::RSA_PKCS1_2048_8192_SHA384),
    (Algorithm::Rs512, &signature::RSA_PKCS1_2048_8192_SHA512),
    (Algorithm::Ps256, &signature::RSA_PSS_2048_8192_SHA256),
    (Algorithm::Ps384, &signature::RSA_PSS_2048_8192_SHA384),
    (Algorithm::Ps512, &signature::RSA_PSS_2048_8192_SHA512),
];

pub static ECDSA: Family = &[
    (Algorithm::Es256, &signature::ECDSA_P256_SHA256_FIXED),
    (Algorithm::Es384, &signature::ECDSA_P384_SHA384_FIXED),
    (Algorithm::Es512, &signature::ECDSA_P521_SHA512_FIXED),
];

pub static EDDSA: Family = &[(Algorithm::EdDsa, &signature::ED25519)];
