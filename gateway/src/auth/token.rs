//! JSON Web Tokens (RFC 7519).

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use compact_str::CompactString;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::keys::{self, Algorithm, Key};
use crate::config::{self, Secret};
use crate::protocol::ChannelName;

/// The keys and rules that tokens are checked against.
pub struct Verifier {
    keys: Vec<Key>,
    audience: String,
    issuer: String,
}

impl Verifier {
    /// `section` is the path of `config`, for errors.
    pub fn new(config: &config::Token, section: &str) -> Result<Self> {
        let mut keys = Vec::new();
        let previous_until = match config.hmac_previous_secret_key_valid_until {
            0 => u64::MAX,
            until => until,
        };
        let secrets = [
            (&config.hmac_secret_key, u64::MAX),
            (&config.hmac_previous_secret_key, previous_until),
        ];
        for (secret, until) in secrets.into_iter().filter(|(secret, _)| !secret.is_empty()) {
            keys.extend(Key::from_secret(secret.expose(), until));
        }
        let public = [
            ("rsa_public_key", &config.rsa_public_key, keys::RSA),
            ("ecdsa_public_key", &config.ecdsa_public_key, keys::ECDSA),
        ];
        for (name, pem, family) in public.into_iter().filter(|(_, pem, _)| !pem.is_empty()) {
            keys.extend(Key::from_pem(pem, family).with_context(|| format!("{section}.{name}"))?);
        }
        Ok(Self { keys, audience: config.audience.clone(), issuer: config.issuer.clone() })
    }

    /// Checks the signature, then audience and issuer, then time, with no leeway.
    pub fn verify(&self, token: &Token, unix_now: u64) -> Result<Claims, TokenError> {
        let (signed, signature) = token.text.rsplit_once('.').ok_or(MALFORMED)?;
        let (_, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|_| MALFORMED)?;
        let usable = |key: &&Key| key.algorithm == token.algorithm && unix_now < key.valid_until;
        if !self.keys.iter().filter(usable).any(|key| key.verifies(signed.as_bytes(), &signature)) {
            return Err(TokenError::Invalid("no configured key made its signature"));
        }

        let claims: Claims =
            decode(claims).ok_or(TokenError::Invalid("a claim has the wrong type"))?;
        if !self.audience.is_empty() && !claims.aud.as_slice().contains(&self.audience) {
            return Err(TokenError::Invalid("it is for another audience"));
        }
        if !self.issuer.is_empty() && claims.iss != self.issuer {
            return Err(TokenError::Invalid("it is from another issuer"));
        }
        let now = unix_now as f64;
        if claims.exp.is_some_and(|exp| exp <= now)
            || claims.nbf.is_some_and(|nbf| nbf.floor() > now)
        {
            return Err(TokenError::Expired);
        }
        Ok(claims)
    }
}

/// A token whose header has been read, and nothing checked. It has no `Debug`, to stay out of logs.
pub struct Token {
    text: String,
    algorithm: Algorithm,
}

impl Token {
    pub fn parse(text: String) -> Result<Self, TokenError> {
        #[derive(Deserialize)]
        struct Header {
            alg: Algorithm,
            /// RFC 7515, section 4.1.11: extensions that must be understood. We know none.
            crit: Option<IgnoredAny>,
        }
        match text.split_once('.').and_then(|(header, _)| decode(header)) {
            Some(Header { alg, crit: None }) => Ok(Self { text, algorithm: alg }),
            _ => Err(TokenError::Invalid("it is not a JWT of a supported algorithm")),
        }
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    /// Whether checking it costs less than a round trip to a worker.
    pub fn is_cheap(&self) -> bool {
        matches!(self.algorithm, Algorithm::Hs256 | Algorithm::Hs384 | Algorithm::Hs512)
            && self.text.len() <= CHEAP_BYTES_MAX
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Claims {
    pub sub: CompactString,
    pub channels: Option<Vec<ChannelName>>,
    /// Set only in a subscription token, which must not pass for a connection token.
    pub channel: ChannelName,
    exp: Option<f64>,
    expire_at: Option<f64>,
    nbf: Option<f64>,
    aud: Audience,
    iss: String,
}

impl Claims {
    /// When what the token grants ends, in Unix seconds.
    pub fn expiry(&self) -> Option<u64> {
        self.expire_at.or(self.exp).filter(|&at| at != 0.0).map(|at| at as u64)
    }
}

#[derive(Default, Deserialize)]
#[serde(untagged)]
enum Audience {
    #[default]
    None,
    One(String),
    Many(Vec<String>),
}

impl Audience {
    fn as_slice(&self) -> &[String] {
        match self {
            Self::None => &[],
            Self::One(audience) => std::slice::from_ref(audience),
            Self::Many(audiences) => audiences,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is invalid: {0}")]
    Invalid(&'static str),
    #[error("the token has expired, or is not valid yet")]
    Expired,
}

/// Makes an HS256 token.
pub fn sign(secret: &Secret, claims: &impl Serialize) -> Result<String> {
    let key = jsonwebtoken::EncodingKey::from_secret(secret.expose().as_bytes())?;
    Ok(jsonwebtoken::encode(&jsonwebtoken::Header::default(), claims, &key)?)
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(part).ok()?;
    crate::protocol::from_json_object(&json).ok()
}

const MALFORMED: TokenError = TokenError::Invalid("it is not a JWT");
/// Hashing and parsing this much takes about as long as the hand-over that it saves.
const CHEAP_BYTES_MAX: usize = 2048;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_are_judged_with_no_leeway_and_an_old_secret_only_for_its_time() {
        let config = config::Token {
            hmac_secret_key: "new".into(),
            hmac_previous_secret_key: "old".into(),
            hmac_previous_secret_key_valid_until: 101,
            audience: "mail".into(),
            ..Default::default()
        };
        let verifier = Verifier::new(&config, "client.token").unwrap();
        let outcome = |secret: &str, claims, now| {
            let token = Token::parse(sign(&secret.into(), &claims).unwrap()).unwrap();
            match verifier.verify(&token, now) {
                Ok(_) => "valid",
                Err(TokenError::Expired) => "expired",
                Err(TokenError::Invalid(_)) => "invalid",
            }
        };
        assert_eq!(outcome("new", json!({"aud": ["x", "mail"], "exp": 101}), 100), "valid");
        assert_eq!(outcome("new", json!({"aud": "mail", "exp": 100}), 100), "expired");
        assert_eq!(outcome("new", json!({"aud": "mail", "nbf": 101}), 100), "expired");
        assert_eq!(outcome("new", json!({"exp": 1}), 100), "invalid");
        assert_eq!(outcome("new", json!({"aud": "mail", "sub": 7}), 100), "invalid");
        assert_eq!(outcome("old", json!({"aud": "mail"}), 100), "valid");
        assert_eq!(outcome("old", json!({"aud": "mail"}), 101), "invalid");
    }
}
