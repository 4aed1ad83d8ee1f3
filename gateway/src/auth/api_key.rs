//! The key that backends call the API with.

use http::{HeaderMap, Uri, header};
use subtle::ConstantTimeEq;

use crate::config::{HttpApi, Secret};

pub struct ApiKey {
    key: Secret,
    insecure: bool,
}

impl ApiKey {
    pub fn new(config: &HttpApi) -> Self {
        Self { key: config.key.clone(), insecure: config.insecure }
    }

    /// Whether a request carries the key. With no key configured, none does.
    pub fn admits(&self, uri: &Uri, headers: &HeaderMap) -> bool {
        if self.insecure {
            return true;
        }
        let is_key = |offered: &[u8]| {
            !self.key.is_empty() && bool::from(offered.ct_eq(self.key.expose().as_bytes()))
        };
        let authorization = || {
            let (scheme, key) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("apikey").then_some(key.trim().as_bytes())
        };
        match headers.get("x-api-key").map(|key| key.as_bytes()).or_else(authorization) {
            Some(offered) => is_key(offered),
            None => form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
                .find(|(name, _)| name == "api_key")
                .is_some_and(|(_, offered)| is_key(offered.as_bytes())),
        }
    }
}
