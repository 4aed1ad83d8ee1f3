//! Session tickets. A client keeps its own, so resumption costs us no memory.

use std::fmt;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use doorbell_core::options::Secret;
use doorbell_core::{clock, random};
use parking_lot::Mutex;
use rustls::server::ProducesTickets;
use zeroize::Zeroizing;

/// A ticket is the time it was issued, a random nonce, and then the sealed session.
pub enum Tickets {
    /// From `ticket_keys`, for every node that has them. The first key seals, and any opens.
    Shared(Vec<RandomizedNonceKey>),
    /// This node's alone, oldest first. The first handshake after a key's last ticket has run out
    /// forgets that key, so that a later theft of our memory opens no old traffic.
    Own(Mutex<Vec<OwnKey>>),
}

pub struct OwnKey {
    /// The span of [`KEY_SECONDS`] whose tickets it seals.
    period: u64,
    secret: Box<Zeroizing<[u8; 32]>>,
}

impl Tickets {
    pub fn new(secrets: &[Secret]) -> Result<Self> {
        let key = |secret: &Secret| {
            let secret = secret.expose().as_bytes();
            ensure!(secret.len() >= SECRET_MIN, "each needs {SECRET_MIN} characters or more");
            let secret = hmac::Key::new(hmac::HMAC_SHA256, secret);
            Ok(cipher(hmac::sign(&secret, b"doorbell ticket 2").as_ref()))
        };
        match secrets {
            [] => Ok(Self::Own(Mutex::default())),
            _ => secrets.iter().map(key).collect::<Result<_>>().map(Self::Shared),
        }
    }

    /// The node's own keys, for the process that takes its place.
    pub fn save(&self) -> Zeroizing<Vec<u8>> {
        let Self::Own(keys) = self else { return Zeroizing::default() };
        let keys = keys.lock();
        let mut saved = Zeroizing::new(Vec::with_capacity(keys.len() * SAVED_KEY_BYTES));
        for key in keys.iter() {
            saved.extend_from_slice(&key.period.to_be_bytes());
            saved.extend_from_slice(&key.secret[..]);
        }
        saved
    }

    pub fn restore(&self, saved: &[u8]) -> Result<()> {
        let key = |saved: &[u8]| {
            let (period, secret) = saved.split_first_chunk()?;
            let secret = Box::new(Zeroizing::new(secret.try_into().ok()?));
            Some(OwnKey { period: u64::from_be_bytes(*period), secret })
        };
        if let Self::Own(keys) = self {
            let restored = saved.chunks(SAVED_KEY_BYTES).map(key).collect::<Option<_>>();
            *keys.lock() = restored.context("a ticket key is cut short")?;
        }
        Ok(())
    }

    fn seal(&self, session: &[u8], now: u64) -> Option<Vec<u8>> {
        let (issued, mut sealed) = (now.to_be_bytes(), Vec::with_capacity(session.len() + 16));
        sealed.extend_from_slice(session);
        let mut seal = |key: &RandomizedNonceKey| {
            key.seal_in_place_append_tag(Aad::from(issued), &mut sealed).ok()
        };
        let nonce = match self {
            Self::Shared(keys) => seal(keys.first()?)?,
            Self::Own(keys) => seal(&own_cipher(&mut keys.lock(), now, now)?)?,
        };
        Some([&issued[..], nonce.as_ref(), &sealed].concat())
    }

    fn open(&self, ticket: &[u8], now: u64) -> Option<Vec<u8>> {
        let (issued, rest) = ticket.split_first_chunk()?;
        let (nonce, sealed) = rest.split_first_chunk::<NONCE_LEN>()?;
        let open = |key: &RandomizedNonceKey| {
            let mut copy = Zeroizing::new(sealed.to_vec());
            Some(key.open_in_place(Nonce::from(nonce), Aad::from(issued), &mut copy).ok()?.to_vec())
        };
        match (self, u64::from_be_bytes(*issued)) {
            // Another node's clock may be ahead of ours.
            (_, issued) if issued.abs_diff(now) > LIFETIME_SECONDS => None,
            (Self::Shared(keys), _) => keys.iter().find_map(open),
            (Self::Own(keys), issued) => open(&own_cipher(&mut keys.lock(), issued, now)?),
        }
    }
}

/// The key for the tickets that were `issued` then. It first brings `keys` up to date.
fn own_cipher(keys: &mut Vec<OwnKey>, issued: u64, now: u64) -> Option<RandomizedNonceKey> {
    let current = now / KEY_SECONDS;
    keys.retain(|key| key.period.abs_diff(current) <= LIFETIME_SECONDS / KEY_SECONDS);
    if keys.iter().all(|key| key.period != current) {
        keys.push(OwnKey { period: current, secret: Box::new(random::bytes().into()) });
    }
    keys.iter().find(|key| key.period == issued / KEY_SECONDS).map(|key| cipher(&key.secret[..]))
}

fn cipher(key: &[u8]) -> RandomizedNonceKey {
    RandomizedNonceKey::new(&AES_256_GCM_SIV, key).expect("the key has 32 bytes")
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.seal(session, clock::unix_seconds())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.open(ticket, clock::unix_seconds())
    }
}

impl fmt::Debug for Tickets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Tickets(..)")
    }
}

const SECRET_MIN: usize = 32;
const SAVED_KEY_BYTES: usize = 8 + 32;
const LIFETIME_SECONDS: u64 = 12 * 3600;
const KEY_SECONDS: u64 = 3600;

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_003_599;

    #[test]
    fn ticket_lasts_as_long_as_it_claims_and_its_time_cannot_be_changed() {
        for secrets in [vec![], vec!["s".repeat(32).as_str().into()]] {
            let tickets = Tickets::new(&secrets).unwrap();
            let (ticket, end) = (tickets.seal(b"session", START).unwrap(), START + 12 * 3600);
            let redated = [&(START - 1).to_be_bytes()[..], &ticket[8..]].concat();
            assert_eq!(tickets.open(&redated, START), None);
            assert_eq!(tickets.open(&ticket, end).unwrap(), b"session");
            assert_eq!(tickets.open(&ticket, end + 1), None);
        }
    }

    #[test]
    fn own_key_moves_and_is_forgotten_after_its_tickets() {
        let [old, new] = [(); 2].map(|()| Tickets::new(&[]).unwrap());
        let ticket = old.seal(b"session", START).unwrap();
        assert_eq!(new.open(&ticket, START), None);
        new.restore(&old.save()).unwrap();
        assert_eq!(new.open(&ticket, START).unwrap(), b"session");
        new.seal(b"later", START + 13 * 3600).unwrap();
        assert_eq!(new.open(&ticket, START), None);
    }
}
