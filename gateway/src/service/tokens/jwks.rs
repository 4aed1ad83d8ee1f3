//! Keys that an identity provider publishes at a URL (RFC 7517).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use doorbell_core::json::nullable;
use doorbell_core::{TokenError, throttled};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::keys::{self, Key, KeyRing};
use super::oidc;
use crate::service::outbound::{self, Outbound};

/// The key sets that have been fetched.
#[derive(Default)]
pub struct Jwks {
    sources: Mutex<HashMap<Location, Arc<Source>>>,
}

/// Where a key set is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Location {
    Url(String),
    /// Wherever the discovery document of the provider with this URL says.
    Issuer(String),
}

#[derive(Default)]
struct Source {
    cache: Mutex<Option<Cache>>,
    /// The lock is held through a fetch, so that others wait for that one.
    last_fetch: tokio::sync::Mutex<Option<Fetch>>,
}

/// The last good keys. They stay in use for as long as the provider gives no others.
struct Cache {
    keys: KeySet,
    /// When to ask again.
    due: Instant,
    is_provider_down: bool,
}

#[derive(Clone, Copy)]
struct Fetch {
    began: Instant,
    ended: Instant,
    succeeded: bool,
}

/// By key id.
type KeySet = HashMap<String, KeyRing>;
type Found = Result<KeyRing, TokenError>;

impl Jwks {
    /// `None` means that the caller must [`fetch`](Self::fetch).
    pub fn cached(&self, location: &Location, id: &str) -> Option<KeyRing> {
        self.sources.lock().get(location)?.cached(id)
    }

    pub async fn fetch(&self, outbound: &Outbound, location: &Location, id: &str) -> Found {
        let source = self.source(location).ok_or(TokenError::Unavailable)?;
        source.fetch(id, || download(outbound, location)).await
    }

    fn source(&self, location: &Location) -> Option<Arc<Source>> {
        let mut sources = self.sources.lock();
        if sources.len() >= SOURCES_MAX {
            sources.retain(|_, source| source.cache.lock().is_some());
        }
        (sources.len() < SOURCES_MAX || sources.contains_key(location))
            .then(|| sources.entry(location.clone()).or_default().clone())
    }
}

impl Source {
    fn cached(&self, id: &str) -> Option<KeyRing> {
        let mut cache = self.cache.lock();
        let cache = cache.as_mut()?;
        let now = Instant::now();
        if now < cache.due {
            return cache.keys.get(id).cloned();
        }
        // One client finds out whether the provider is back, and the others do not wait for it.
        if cache.is_provider_down {
            cache.due = now + RETRY_INTERVAL;
        }
        None
    }

    /// A key counts as unknown only on the word of a fetch that began after the token came, since
    /// the provider may have made the key just before. Anyone can invent a key id, so fetches are
    /// at least a second apart.
    async fn fetch<F: Future<Output = Result<KeySet>>>(
        &self,
        id: &str,
        download: impl Fn() -> F,
    ) -> Found {
        let token_came = Instant::now();
        let find = || self.cache.lock().as_ref()?.keys.get(id).cloned();
        let mut last = self.last_fetch.lock().await;
        let settles = |fetch: &Fetch| {
            fetch.began > token_came
                || (fetch.ended > token_came && (!fetch.succeeded || find().is_some()))
        };
        let fetch = match *last {
            Some(fetch) if settles(&fetch) => fetch,
            earlier => {
                if let Some(earlier) = earlier {
                    tokio::time::sleep_until(earlier.began + FETCH_INTERVAL_MIN).await;
                }
                *last.insert(self.renew(download).await)
            }
        };
        find().ok_or(match fetch.succeeded {
            true => TokenError::Invalid("the JWKS has no key with its kid"),
            false => TokenError::Unavailable,
        })
    }

    async fn renew<F: Future<Output = Result<KeySet>>>(&self, download: impl Fn() -> F) -> Fetch {
        let began = Instant::now();
        let mut result = download().await;
        if result.is_err() && began.elapsed() < FETCH_INTERVAL_MIN {
            result = download().await;
        }
        // A set with no keys withdraws the old ones, but is no verdict on the tokens that they made.
        let (ended, succeeded) =
            (Instant::now(), result.as_ref().is_ok_and(|keys| !keys.is_empty()));
        let mut cache = self.cache.lock();
        match result {
            Ok(keys) => {
                if keys.is_empty() {
                    throttled!(warn, "the JWKS has no key that checks signatures");
                }
                *cache = Some(Cache { keys, due: ended + LIFETIME, is_provider_down: false })
            }
            Err(error) => {
                throttled!(
                    warn,
                    cause = doorbell_cluster::cause_of(&error),
                    "cannot fetch the JWKS"
                );
                if let Some(cache) = cache.as_mut() {
                    (cache.due, cache.is_provider_down) = (ended + RETRY_INTERVAL, true);
                }
            }
        }
        Fetch { began, ended, succeeded }
    }
}

async fn download(outbound: &Outbound, location: &Location) -> Result<KeySet> {
    let url = match location {
        Location::Url(url) => url.clone(),
        Location::Issuer(issuer) => {
            let reading = async {
                oidc::jwks_url(issuer, &get(outbound, &oidc::discovery_url(issuer)).await?)
            };
            reading.await.with_context(|| format!("the discovery document of {issuer}"))?
        }
    };
    read_keys(&get(outbound, &url).await?)
}

async fn get(http: &Outbound, url: &str) -> Result<Vec<u8>> {
    let client = http.client()?;
    let fetch = outbound::fetch_following(url, |_| true, |url| client.get(url));
    // One fetch serves every client that waits for it, so it does not count as a stranger's.
    let response = http.in_turn(TIMEOUT, false, fetch).await?;
    if response.status() == 200 {
        Ok(response.into_body())
    } else {
        Err(outbound::failure(&response))
    }
}

/// Passes over the entries that are of no use, as section 5 of the RFC asks.
fn read_keys(document: &[u8]) -> Result<KeySet> {
    #[derive(Deserialize)]
    struct Document {
        keys: Vec<Value>,
    }
    let Document { keys: entries } = serde_json::from_slice(document)?;
    let mut by_id = HashMap::<String, Vec<Key>>::new();
    for jwk in entries.into_iter().filter_map(|entry| serde_json::from_value::<Jwk>(entry).ok()) {
        if let Some(keys) = jwk.keys().filter(|keys| jwk.verifies() && !keys.is_empty()) {
            by_id.entry(jwk.kid).or_default().extend(keys);
        }
    }

    let mut set: KeySet = by_id.into_iter().map(|(id, keys)| (id, keys.into())).collect();
    // A provider that has one key need not name it in its tokens (OpenID Connect Core, 10.1).
    if let Some(only) = set.values().next().filter(|_| set.len() == 1).cloned() {
        set.insert(String::new(), only);
    }
    Ok(set)
}

#[serde_with::apply(_ => #[serde(default, deserialize_with = "nullable")])]
#[derive(Deserialize)]
struct Jwk {
    kid: String,
    r#use: Option<String>,
    key_ops: Option<Vec<String>>,
    kty: String,
    alg: Option<keys::Algorithm>,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl Jwk {
    /// A key that does not say what it is for may be used for anything.
    fn verifies(&self) -> bool {
        self.r#use.as_ref().is_none_or(|purpose| purpose == "sig")
            && self.key_ops.as_ref().is_none_or(|uses| uses.iter().any(|name| name == "verify"))
    }

    fn keys(&self) -> Option<Vec<Key>> {
        let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok();
        // An uncompressed point, whose length says which curve it is on.
        let point = || Some([vec![4], decode(&self.x)?, decode(&self.y)?].concat());
        let mut keys = match self.kty.as_str() {
            "RSA" => Key::from_rsa_components(&decode(&self.n)?, &decode(&self.e)?),
            "EC" => Key::from_bytes(&point()?, keys::ECDSA),
            "OKP" => Key::from_bytes(&decode(&self.x)?, keys::EDDSA),
            _ => return None,
        };
        keys.retain(|key| self.alg.is_none_or(|algorithm| key.algorithm == algorithm));
        Some(keys)
    }
}

const LIFETIME: Duration = Duration::from_secs(3600);
const FETCH_INTERVAL_MIN: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(4);
/// A URL may be filled in from a token, with a tenant's name.
const SOURCES_MAX: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn last_good_keys_outlast_an_outage_and_no_longer() {
        let only = |id: &'static str| move || async move { Ok([(id.into(), [].into())].into()) };
        let down = || async { anyhow::bail!("the status is 503") };
        let source = Source::default();
        assert_eq!(source.fetch("old", down).await.err(), Some(TokenError::Unavailable));
        assert!(source.fetch("old", only("old")).await.is_ok());

        tokio::time::advance(LIFETIME).await;
        assert!(source.cached("old").is_none());
        assert!(source.fetch("old", down).await.is_ok());
        assert!(source.cached("old").is_some());
        assert_eq!(source.fetch("new", down).await.err(), Some(TokenError::Unavailable));

        tokio::time::advance(RETRY_INTERVAL).await;
        assert!(source.cached("old").is_none(), "one client asks again");
        assert!(source.cached("old").is_some(), "and the next does not wait");
        assert!(matches!(source.fetch("old", only("new")).await, Err(TokenError::Invalid(_))));
    }
}
