//! The ways in which a sender shows that it has one of an entry's keys.

use std::sync::Arc;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use doorbell_core::options::Secret;
use doorbell_wire::options::Caller;
use http::{HeaderMap, Uri, header};

use super::{Entry, Ingest};
use crate::ingress::keys::is_key;

/// Who a request is from, as far as its head shows.
pub fn recognize(uri: &Uri, headers: &HeaderMap, entries: &[Arc<Entry>]) -> Caller {
    let name = uri.path().strip_prefix("/ingest/");
    let entry = entries.iter().map(|entry| &entry.config).find(|entry| name == Some(&entry.name));
    match entry.map(|entry| (entry.caller(headers), entry.takes_lists())) {
        None | Some((Caller::Signer, false)) => Caller::Stranger,
        Some((caller, _)) => caller,
    }
}

impl Ingest {
    pub(super) fn caller(&self, headers: &HeaderMap) -> Caller {
        match password(headers) {
            Some(given) if self.key.iter().any(|key| is_key(key, &given)) => Caller::Backend,
            _ if self.signature(headers).is_some() => Caller::Signer,
            _ => Caller::Stranger,
        }
    }

    pub(super) fn has_signed(&self, headers: &HeaderMap, body: &[u8]) -> bool {
        let Some(signature) = self.signature(headers) else { return false };
        let hmac_key = |key: &Secret| hmac::Key::new(hmac::HMAC_SHA256, key.expose().as_bytes());
        self.key.iter().any(|key| hmac::verify(&hmac_key(key), body, &signature).is_ok())
    }

    fn signature(&self, headers: &HeaderMap) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(headers.get(&self.signature_header)?).ok()
    }
}

/// A Bearer token, or the Basic password of any user.
fn password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().as_bytes().to_vec());
    }
    let is_basic = scheme.eq_ignore_ascii_case("basic");
    let pair = BASE64_STANDARD.decode(value.trim()).ok().filter(|_| is_basic)?;
    pair.splitn(2, |&byte| byte == b':').nth(1).map(<[u8]>::to_vec)
}
