//! Public names for connections, computed rather than stored.

use aws_lc_rs::cipher::{AES_128, EncryptingKey, UnboundCipherKey};
use uuid::Uuid;

/// A keyed permutation from connection numbers to ids that reveal nothing about one another.
pub struct Ids {
    cipher: EncryptingKey,
}

impl Ids {
    pub fn random() -> Self {
        let key = crate::random::bytes::<16>();
        let key = UnboundCipherKey::new(&AES_128, &key).expect("the key has the right length");
        // One block under ECB is the bare permutation, which is all that is wanted.
        Self { cipher: EncryptingKey::ecb(key).expect("AES has an ECB mode") }
    }

    pub fn name(&self, number: u64) -> String {
        let mut block = u128::from(number).to_le_bytes();
        self.cipher.encrypt(&mut block).expect("the input is one whole block");
        Uuid::from_bytes(block).to_string()
    }
}
