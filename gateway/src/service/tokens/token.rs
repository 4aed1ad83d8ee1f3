//! Parsing a token's header and payload. Nothing here checks a signature or a claim.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use doorbell_core::TokenError;
use doorbell_core::json::Reader;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::keys::Algorithm;

/// A token whose header has been read, and nothing checked. It has no `Debug`, to stay out of logs.
pub struct Token {
    pub(super) text: String,
    pub(super) algorithm: Algorithm,
    pub(super) key_id: Option<String>,
}

impl Token {
    pub fn parse(mut text: String) -> Result<Self, TokenError> {
        #[derive(Deserialize)]
        struct Header {
            alg: Algorithm,
            kid: Option<String>,
            /// RFC 7515, section 4.1.11: extensions that must be understood. We know none.
            crit: Option<IgnoredAny>,
        }
        // A token that was read from a file or a command's output has a line end.
        text.truncate(text.trim_ascii_end().len());
        match text.split_once('.').and_then(|(header, _)| decode(header).ok()) {
            Some(Header { alg, kid, crit: None }) => Ok(Self { text, algorithm: alg, key_id: kid }),
            _ => Err(TokenError::Invalid("it is not a JWT of a supported algorithm")),
        }
    }

    /// Whether checking it costs less than a round trip to a worker.
    pub fn is_cheap(&self) -> bool {
        self.is_hmac() && self.text.len() <= CHEAP_BYTES_MAX
    }

    pub(super) fn is_hmac(&self) -> bool {
        matches!(self.algorithm, Algorithm::Hs256 | Algorithm::Hs384 | Algorithm::Hs512)
    }

    pub(super) fn payload<T: DeserializeOwned>(&self) -> Result<T, TokenError> {
        let (signed, _) = self.text.rsplit_once('.').ok_or(MALFORMED)?;
        decode(signed.split_once('.').ok_or(MALFORMED)?.1)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, TokenError> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(part).map_err(|_| MALFORMED)?;
    let reader = Reader::with_exact_names();
    let name_claim = |claim: String| TokenError::WrongType(claim.into());
    reader.read(&json).map_err(|_| reader.failed_member().map_or(MALFORMED, name_claim))
}

pub const MALFORMED: TokenError = TokenError::Invalid("it is not a JWT");
/// Hashing and parsing this much takes about as long as the hand-over that it saves.
const CHEAP_BYTES_MAX: usize = 2048;
