//! How clients show who they are.

use std::path::Path;

use anyhow::{Context, Result, bail};
use jsonwebtoken::{Algorithm, AlgorithmFamily, EncodingKey, Header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::plan::DURATION_MAX;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct SignIn {
    /// Absent if the tokens come from a file, or none is needed.
    pub signer: Option<Signer>,
    /// A `Cookie` header, with `{user}`, `{number}` and `{token}` to fill in. A client that has one
    /// shows its token nowhere else.
    pub cookie: Option<String>,
    pub headers: Vec<(String, String)>,
}

impl SignIn {
    pub fn cookie(&self, number: u32, id: &str, token: &str) -> Option<String> {
        const NOT_IN_A_COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b';').add(b'"').add(b'{');
        let id = utf8_percent_encode(id, NOT_IN_A_COOKIE).to_string();
        let cookie = self.cookie.as_ref()?.replace("{number}", &number.to_string());
        Some(cookie.replace("{user}", &id).replace("{token}", token))
    }

    /// The flags to look at when a gateway refuses a client.
    pub fn flags(&self) -> &'static str {
        match (&self.signer, &self.cookie) {
            (Some(signer), _) if signer.has_private_key() => "--private-key, --key-id and --claims",
            (Some(_), None) => "--secret and --claims",
            (Some(_), Some(_)) => "--secret, --claims and --cookie",
            (None, None) => "--tokens",
            (None, Some(_)) => "--cookie",
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Signer {
    /// An HMAC secret, or a private key in PEM.
    key: String,
    algorithm: Algorithm,
    pub key_id: Option<String>,
    /// Added to every token.
    pub claims: Map<String, Value>,
}

impl Signer {
    pub fn with_secret(secret: &str, algorithm: Option<Algorithm>) -> Result<Self> {
        let algorithm = algorithm.unwrap_or(Algorithm::HS256);
        if algorithm.family() != AlgorithmFamily::Hmac {
            bail!("--algorithm {algorithm:?} needs --private-key");
        }
        Self::new(secret, algorithm).context("--secret cannot sign a token")
    }

    /// Without an algorithm, it takes the usual one for that kind of key.
    pub fn with_private_key(path: &Path, algorithm: Option<Algorithm>) -> Result<Self> {
        let advice = || format!("cannot use {} (check --private-key)", path.display());
        let pem = std::fs::read_to_string(path).with_context(advice)?;
        let pem = pem.trim_start_matches('\u{feff}');
        let usual = vec![Algorithm::RS256, Algorithm::ES256, Algorithm::ES384];
        let mut algorithms = algorithm.map_or(usual, |it| vec![it]);
        algorithms.retain(|it| it.family() != AlgorithmFamily::Hmac);
        let signer = algorithms.into_iter().find_map(|it| Self::new(pem, it).ok());
        let cause = "it must be a private key in PEM with no password, that suits any --algorithm: RSA of \
                     2,048 bits or more, or P-256 or P-384 as `openssl pkcs8 -topk8 -nocrypt` writes it";
        signer.context(cause).with_context(advice)
    }

    pub fn has_private_key(&self) -> bool {
        self.algorithm.family() != AlgorithmFamily::Hmac
    }

    /// A token that outlasts any run.
    pub fn sign(&self, user: &str, channels: Vec<String>) -> Result<String> {
        let key = match self.algorithm.family() {
            AlgorithmFamily::Hmac => EncodingKey::from_secret(self.key.as_bytes()),
            AlgorithmFamily::Rsa => EncodingKey::from_rsa_pem(self.key.as_bytes()),
            _ => EncodingKey::from_ec_pem(self.key.as_bytes()),
        }?;
        let mut claims = self.claims.clone();
        let expiry = jsonwebtoken::get_current_timestamp() + 2 * DURATION_MAX.as_secs();
        claims.entry("exp").or_insert(expiry.into());
        claims.insert("sub".into(), user.into());
        if !channels.is_empty() {
            let given = claims.entry("channels").or_insert(Value::Array(Vec::new()));
            let given = given.as_array_mut().context("channels in --claims must be a list")?;
            given.extend(channels.into_iter().map(Value::from));
        }
        let header = Header { kid: self.key_id.clone(), ..Header::new(self.algorithm) };
        Ok(jsonwebtoken::encode(&header, &claims, &key)?)
    }

    fn new(key: &str, algorithm: Algorithm) -> Result<Self> {
        let signer = Self { key: key.into(), algorithm, key_id: None, claims: Map::new() };
        signer.sign("", Vec::new()).map(|_| signer)
    }
}
