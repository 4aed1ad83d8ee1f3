//! Public names for connections, computed rather than stored.

use aws_lc_rs::cipher::{
    AES_128, DecryptingKey, DecryptionContext, EncryptingKey, UnboundCipherKey,
};
use uuid::Uuid;

/// A keyed permutation from connection numbers to ids that reveal nothing about one another.
pub struct Ids {
    cipher: EncryptingKey,
    inverse: DecryptingKey,
}

impl Ids {
    pub fn new(key: &[u8; 16]) -> Self {
        let key = || UnboundCipherKey::new(&AES_128, key).expect("the key has the right length");
        // One block under ECB is the bare permutation, which is all that is wanted.
        let (cipher, inverse) = (EncryptingKey::ecb(key()), DecryptingKey::ecb(key()));
        Self {
            cipher: cipher.expect("AES has an ECB mode"),
            inverse: inverse.expect("and so has its inverse"),
        }
    }

    /// The number that has this name. A guess passes once in 2^64, and must then be a live one.
    pub fn number(&self, name: &str) -> Option<u64> {
        let mut block = Uuid::try_parse(name).ok()?.into_bytes();
        self.inverse.decrypt(&mut block, DecryptionContext::None).ok()?;
        u128::from_le_bytes(block).try_into().ok()
    }

    pub fn name(&self, number: u64) -> String {
        self.encrypt(number.into()).to_string()
    }

    /// A key that may be shared, since it is the name of a block that no number makes.
    pub fn derive_key(&self) -> Uuid {
        self.encrypt(u128::MAX)
    }

    fn encrypt(&self, block: u128) -> Uuid {
        let mut block = block.to_le_bytes();
        self.cipher.encrypt(&mut block).expect("the input is one whole block");
        Uuid::from_bytes(block)
    }
}
