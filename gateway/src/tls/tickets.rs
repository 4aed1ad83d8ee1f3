//! Session tickets that every node with the same secrets can open.

use std::fmt;

use anyhow::{Result, ensure};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use rustls::server::ProducesTickets;

use crate::config::Secret;

/// A ticket is a random nonce and then the sealed session. The first key seals, and any opens.
pub struct SharedTickets(Vec<RandomizedNonceKey>);

impl SharedTickets {
    pub fn new(secrets: &[Secret]) -> Result<Self> {
        let key = |secret: &Secret| {
            ensure!(
                secret.expose().len() >= SECRET_BYTES_MIN,
                "each needs {SECRET_BYTES_MIN} characters or more"
            );
            let derived = hmac::sign(
                &hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()),
                b"doorbell ticket 1",
            );
            Ok(RandomizedNonceKey::new(&AES_256_GCM_SIV, derived.as_ref())?)
        };
        secrets.iter().map(key).collect::<Result<_>>().map(Self)
    }
}

impl ProducesTickets for SharedTickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let mut sealed = session.to_vec();
        let nonce = self.0.first()?.seal_in_place_append_tag(Aad::empty(), &mut sealed).ok()?;
        Some([&nonce.as_ref()[..], &sealed].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = ticket.split_first_chunk::<NONCE_LEN>()?;
        self.0.iter().find_map(|key| {
            Some(
                key.open_in_place(Nonce::from(nonce), Aad::empty(), &mut sealed.to_vec())
                    .ok()?
                    .to_vec(),
            )
        })
    }
}

impl fmt::Debug for SharedTickets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SharedTickets(..)")
    }
}

const SECRET_BYTES_MIN: usize = 32;
const LIFETIME_SECONDS: u32 = 12 * 3600;
