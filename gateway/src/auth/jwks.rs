//! Keys that an identity provider publishes at a URL (RFC 7517).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;

use super::keys::{self, Key};
use crate::ops::throttled;
use crate::outbound::Outbound;

/// The key sets that have been fetched, by URL.
#[derive(Default)]
pub struct Jwks {
    sources: Mutex<HashMap<String, Arc<Source>>>,
}

#[derive(Default)]
struct Source {
    keys: Mutex<Option<(Instant, KeySet)>>,
    /// When it was last asked. The lock is held through a fetch, so that others wait for that one.
    asked: tokio::sync::Mutex<Option<Instant>>,
}

/// By key id.
type KeySet = HashMap<String, Arc<[Key]>>;

impl Jwks {
    pub fn cached(&self, url: &str, id: &str) -> Option<Arc<[Key]>> {
        self.sources.lock().get(url)?.find(id)
    }

    /// Asks the provider again, but not more than once a second: anyone can invent a key id.
    pub async fn fetch(&self, outbound: &Outbound, url: &str, id: &str) -> Option<Arc<[Key]>> {
        let source = self.source(url)?;
        let mut asked = source.asked.lock().await;
        if source.find(id).is_none() && asked.is_none_or(|at| at.elapsed() >= FETCH_INTERVAL_MIN) {
            for _ in 0..ATTEMPTS {
                match download(outbound, url).await {
                    Ok(keys) => {
                        *source.keys.lock() = Some((Instant::now(), keys));
                        break;
                    }
                    Err(error) => {
                        throttled!(warn, cause = ?format!("{error:#}"), "cannot fetch the JWKS")
                    }
                }
            }
            *asked = Some(Instant::now());
        }
        source.find(id)
    }

    fn source(&self, url: &str) -> Option<Arc<Source>> {
        let mut sources = self.sources.lock();
        if sources.len() >= SOURCES_MAX {
            sources.retain(|_, source| source.keys.lock().is_some());
        }
        (sources.len() < SOURCES_MAX || sources.contains_key(url))
            .then(|| sources.entry(url.into()).or_default().clone())
    }
}

impl Source {
    fn find(&self, id: &str) -> Option<Arc<[Key]>> {
        self.keys.lock().as_ref().filter(|(at, _)| at.elapsed() < LIFETIME)?.1.get(id).cloned()
    }
}

async fn download(outbound: &Outbound, url: &str) -> Result<KeySet> {
    #[derive(Deserialize)]
    struct Document {
        keys: Vec<Jwk>,
    }
    let response = outbound.call(TIMEOUT, |client| client.get(url)).await?;
    ensure!(response.status() == 200, "the status is {}", response.status());
    let Document { keys } = serde_json::from_slice(response.body())?;
    let signing = keys.into_iter().filter(|jwk| jwk.r#use == "sig");
    Ok(signing.filter_map(|jwk| Some((jwk.kid.clone(), jwk.keys()?.into()))).collect())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    kid: String,
    r#use: String,
    kty: String,
    alg: Option<serde_json::Value>,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl Jwk {
    fn keys(self) -> Option<Vec<Key>> {
        let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok();
        let mut keys = match self.kty.as_str() {
            "RSA" => Key::from_rsa_components(&decode(&self.n)?, &decode(&self.e)?),
            // An uncompressed point, whose length says which curve it is on.
            "EC" => Key::from_bytes(
                &[vec![4], decode(&self.x)?, decode(&self.y)?].concat(),
                keys::ECDSA,
            ),
            "OKP" => Key::from_bytes(&decode(&self.x)?, keys::EDDSA),
            _ => return None,
        };
        if let Some(algorithm) = self.alg {
            let algorithm = serde_json::from_value(algorithm).ok()?;
            keys.retain(|key| key.algorithm == algorithm);
        }
        Some(keys)
    }
}

const LIFETIME: Duration = Duration::from_secs(3600);
const FETCH_INTERVAL_MIN: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 2;
/// A URL may be filled in from a token, with a tenant's name.
const SOURCES_MAX: usize = 4096;
