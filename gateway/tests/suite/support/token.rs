//! JWTs, put together here so that the gateway's JWT library is not checked against itself.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair as _};
use aws_lc_rs::{hmac, rsa};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::{Value, json};

/// The HMAC secret of every gateway under test.
pub const SECRET: &str = "hmac-secret-of-the-test-suite-0123456789-0123456789-0123456789-01";

/// A token for `user` that lasts an hour.
pub fn of(user: &str) -> String {
    with(json!({"sub": user, "exp": now() + 3600}))
}

/// A token with exactly these claims.
pub fn with(claims: Value) -> String {
    Key::Hmac(SECRET).sign("HS256", &claims)
}

/// Unix time in seconds.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// The claims of a token, unverified.
pub fn claims(token: &str) -> Value {
    let payload = URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice(&payload).unwrap()
}

pub enum Key<'a> {
    Hmac(&'a str),
    Rsa(rsa::KeyPair),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    /// Leaves the signature empty.
    None,
}

impl Key<'_> {
    pub fn rsa() -> Self {
        Self::Rsa(rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap())
    }

    pub fn ed25519() -> Self {
        Self::Ed25519(Ed25519KeyPair::generate().unwrap())
    }

    /// A key on the curve that `algorithm` uses.
    pub fn ecdsa(algorithm: &str) -> Self {
        let curve = match algorithm {
            "ES256" => &signature::ECDSA_P256_SHA256_FIXED_SIGNING,
            "ES384" => &signature::ECDSA_P384_SHA384_FIXED_SIGNING,
            "ES512" => &signature::ECDSA_P521_SHA512_FIXED_SIGNING,
            _ => panic!("{algorithm} is not ECDSA"),
        };
        Self::Ecdsa(EcdsaKeyPair::generate(curve).unwrap())
    }

    pub fn public_pem(&self) -> String {
        let der = match self {
            Self::Rsa(pair) => pair.public_key().as_der().unwrap(),
            Self::Ecdsa(pair) => pair.public_key().as_der().unwrap(),
            Self::Ed25519(pair) => pair.public_key().as_der().unwrap(),
            Self::Hmac(_) | Self::None => panic!("this key has no public half"),
        };
        let lines: Vec<_> = der.as_ref().chunks(48).map(|line| STANDARD.encode(line)).collect();
        format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", lines.join("\n"))
    }

    pub fn sign(&self, algorithm: &str, claims: &Value) -> String {
        self.sign_under(&json!({"alg": algorithm}), claims)
    }

    /// The public half, as an entry of a JWKS.
    pub fn jwk(&self, id: &str) -> Value {
        let encode = |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes);
        match self {
            Self::Rsa(pair) => {
                let key = pair.public_key();
                let n = encode(key.modulus().big_endian_without_leading_zero());
                let e = encode(key.exponent().big_endian_without_leading_zero());
                json!({"kid": id, "use": "sig", "kty": "RSA", "n": n, "e": e})
            }
            Self::Ecdsa(pair) => {
                let point = &pair.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                json!({"kid": id, "use": "sig", "kty": "EC", "x": encode(x), "y": encode(y)})
            }
            Self::Ed25519(pair) => {
                let x = encode(pair.public_key().as_ref());
                json!({"kid": id, "use": "sig", "kty": "OKP", "crv": "Ed25519", "x": x})
            }
            Self::Hmac(_) | Self::None => panic!("this key has no public half"),
        }
    }

    pub fn sign_under(&self, header: &Value, claims: &Value) -> String {
        let algorithm = header["alg"].as_str().unwrap();
        let encode = |part: &Value| URL_SAFE_NO_PAD.encode(part.to_string());
        let message = format!("{}.{}", encode(header), encode(claims));
        let signature = self.signature(algorithm, message.as_bytes());
        format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature))
    }

    fn signature(&self, algorithm: &str, message: &[u8]) -> Vec<u8> {
        let (mac, padding) = match &algorithm[2..] {
            "256" if algorithm == "PS256" => (hmac::HMAC_SHA256, &signature::RSA_PSS_SHA256),
            "384" => (hmac::HMAC_SHA384, &signature::RSA_PKCS1_SHA384),
            "512" => (hmac::HMAC_SHA512, &signature::RSA_PKCS1_SHA512),
            _ => (hmac::HMAC_SHA256, &signature::RSA_PKCS1_SHA256),
        };
        match self {
            Self::Hmac(secret) => {
                hmac::sign(&hmac::Key::new(mac, secret.as_bytes()), message).as_ref().to_vec()
            }
            Self::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
                signature
            }
            Self::Ecdsa(pair) => {
                pair.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec()
            }
            Self::Ed25519(pair) => pair.sign(message).as_ref().to_vec(),
            Self::None => Vec::new(),
        }
    }
}
