//! The tokens with which clients sign in.

use anyhow::{Context, Result};
use jsonwebtoken::{EncodingKey, Header};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Claims<'a> {
    pub sub: String,
    pub exp: u64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub channels: &'a [String],
}

impl Claims<'_> {
    pub fn sign(&self, secret: &str) -> Result<String> {
        EncodingKey::from_secret(secret.as_bytes())
            .and_then(|key| jsonwebtoken::encode(&Header::default(), self, &key))
            .context("--secret cannot sign a token")
    }
}

/// What to look at after a gateway has closed with `code`.
pub fn close_hint(code: u16) -> &'static str {
    if code == INVALID_TOKEN { " (check --secret)" } else { "" }
}

const INVALID_TOKEN: u16 = 3500;
