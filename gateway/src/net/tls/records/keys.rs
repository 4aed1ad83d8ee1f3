//! The key for one direction of a connection, kept as raw bytes, and what it does to one record.
//!
//! The key is expanded each time it is used. Among many connections that is faster than keeping
//! the expanded form, which is several times the size and never in the cache.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{self, KeyType, Prk};
use bytes::{Buf, BufMut};
use zeroize::Zeroize;

use super::{APPLICATION_DATA, Fault, HEADER_BYTES, PLAINTEXT_BYTES_MAX};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suite {
    pub version: Version,
    pub cipher: Cipher,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Tls12,
    Tls13,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cipher {
    Aes128Gcm,
    Aes256Gcm,
    ChaCha20Poly1305,
}

/// It cannot be copied, so that no two holders count the same records. Short values end in zeros.
pub struct Key {
    key: [u8; 32],
    iv: [u8; NONCE_LEN],
    /// In TLS 1.3, what the next key is derived from.
    secret: [u8; 48],
    /// The number of the next record.
    pub sequence: u64,
}

/// A key that is ready for use. The library wipes it when it is dropped.
pub struct Expanded(LessSafeKey);

impl Suite {
    /// The order is part of the handover format.
    pub const ALL: [Self; 6] = {
        use Cipher::*;
        use Version::*;
        [
            Self { version: Tls13, cipher: Aes128Gcm },
            Self { version: Tls13, cipher: Aes256Gcm },
            Self { version: Tls13, cipher: ChaCha20Poly1305 },
            Self { version: Tls12, cipher: Aes128Gcm },
            Self { version: Tls12, cipher: Aes256Gcm },
            Self { version: Tls12, cipher: ChaCha20Poly1305 },
        ]
    };

    /// How many records one key may seal (RFC 8446, section 5.5).
    pub fn records_max(self) -> u64 {
        if self.cipher == Cipher::ChaCha20Poly1305 { u64::MAX } else { 1 << 24 }
    }

    /// The most that may follow a record's header.
    pub fn body_bytes_max(self) -> usize {
        PLAINTEXT_BYTES_MAX + if self.version == Version::Tls13 { 256 } else { 2048 }
    }

    /// The end of the nonce, where each record carries it (RFC 5288, section 3).
    fn explicit_nonce_bytes(self) -> usize {
        if self.version == Version::Tls12 && self.cipher != Cipher::ChaCha20Poly1305 {
            8
        } else {
            0
        }
    }

    fn aead(self) -> &'static aead::Algorithm {
        match self.cipher {
            Cipher::Aes128Gcm => &aead::AES_128_GCM,
            Cipher::Aes256Gcm => &aead::AES_256_GCM,
            Cipher::ChaCha20Poly1305 => &aead::CHACHA20_POLY1305,
        }
    }

    fn hkdf(self) -> hkdf::Algorithm {
        if self.cipher == Cipher::Aes256Gcm { hkdf::HKDF_SHA384 } else { hkdf::HKDF_SHA256 }
    }
}

impl Key {
    pub const SAVED_BYTES: usize = 32 + NONCE_LEN + 48 + 8;

    pub fn new(key: &[u8], iv: &[u8], secret: &[u8], sequence: u64) -> Self {
        let mut new = Self { key: [0; _], iv: [0; _], secret: [0; _], sequence };
        new.key[..key.len()].copy_from_slice(key);
        new.iv[..iv.len()].copy_from_slice(iv);
        new.secret[..secret.len()].copy_from_slice(secret);
        new
    }

    /// The key that a TLS 1.3 traffic secret gives (RFC 8446, section 7.3).
    pub fn derive(suite: Suite, secret: &[u8]) -> Self {
        let mut new = Self::new(&[], &[], secret, 0);
        expand_label(suite, secret, "key", &mut new.key[..suite.aead().key_len()]);
        expand_label(suite, secret, "iv", &mut new.iv);
        new
    }

    /// Becomes the next key (RFC 8446, section 7.2).
    pub fn update(&mut self, suite: Suite) {
        let (mut next, length) = ([0; 48], suite.hkdf().len());
        expand_label(suite, &self.secret[..length], "traffic upd", &mut next[..length]);
        *self = Self::derive(suite, &next[..length]);
        next.zeroize();
    }

    pub fn expand(&self, suite: Suite) -> Expanded {
        let key = UnboundKey::new(suite.aead(), &self.key[..suite.aead().key_len()]);
        Expanded(LessSafeKey::new(key.expect("the key has the cipher's length")))
    }

    /// Appends the record for all of `content`, which must fit in one. The caller keeps to
    /// [`Suite::records_max`].
    pub fn seal(
        &mut self,
        suite: Suite,
        expanded: &Expanded,
        kind: u8,
        content: impl Buf,
        out: &mut Vec<u8>,
    ) {
        let (sequence, nonce, length) = (self.sequence, self.nonce(), content.remaining());
        self.sequence += 1;
        let explicit = &nonce[NONCE_LEN - suite.explicit_nonce_bytes()..];
        let (outer_kind, inner_kind) = match suite.version {
            Version::Tls12 => (kind, None),
            Version::Tls13 => (APPLICATION_DATA, Some(kind)),
        };
        let body = explicit.len() + length + inner_kind.as_slice().len() + TAG_BYTES;
        // Both versions call themselves 1.2 on the wire.
        let header = [outer_kind, 3, 3, (body >> 8) as u8, body as u8];
        out.reserve(HEADER_BYTES + body);
        out.extend_from_slice(&header);
        out.extend_from_slice(explicit);
        let start = out.len();
        out.put(content);
        out.extend(inner_kind);
        let covered = covered(suite, sequence, &header, length);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = expanded.0.seal_in_place_separate_tag(nonce, covered, &mut out[start..]);
        out.extend_from_slice(tag.expect("a record is not too long for the cipher").as_ref());
    }

    /// Decrypts one whole record in place. Returns its kind, and where in it the content is.
    pub fn open(
        &mut self,
        suite: Suite,
        expanded: &Expanded,
        record: &mut [u8],
    ) -> Result<(u8, std::ops::Range<usize>), Fault> {
        let (header, body) = record.split_first_chunk_mut().expect("a whole record has a header");
        if suite.version == Version::Tls13 && header[0] != APPLICATION_DATA {
            return Err(Fault::UnexpectedMessage);
        }
        let (explicit, sealed) =
            body.split_at_mut_checked(suite.explicit_nonce_bytes()).ok_or(Fault::BadRecordMac)?;
        let length = sealed.len().checked_sub(TAG_BYTES).ok_or(Fault::BadRecordMac)?;
        let mut nonce = self.nonce();
        nonce[NONCE_LEN - explicit.len()..].copy_from_slice(explicit);
        let covered = covered(suite, self.sequence, header, length);
        let opened = expanded.0.open_in_place(Nonce::assume_unique_for_key(nonce), covered, sealed);
        let opened = opened.map_err(|_| Fault::BadRecordMac)?;
        self.sequence = self.sequence.checked_add(1).ok_or(Fault::WornOut)?;

        let (kind, length) = match suite.version {
            Version::Tls12 if length <= PLAINTEXT_BYTES_MAX => (header[0], length),
            Version::Tls13 if length <= PLAINTEXT_BYTES_MAX + 1 => {
                // The kind comes after the content, and then any number of zeros.
                let last = opened.iter().rposition(|&byte| byte != 0);
                last.map(|last| (opened[last], last)).ok_or(Fault::UnexpectedMessage)?
            }
            _ => return Err(Fault::RecordOverflow),
        };
        let start = HEADER_BYTES + explicit.len();
        Ok((kind, start..start + length))
    }

    pub fn save(&self, out: &mut impl BufMut) {
        [&self.key[..], &self.iv, &self.secret].into_iter().for_each(|part| out.put_slice(part));
        out.put_u64(self.sequence);
    }

    pub fn restore(saved: &[u8]) -> Option<Self> {
        let (key, rest) = saved.split_first_chunk()?;
        let (iv, rest) = rest.split_first_chunk()?;
        let (secret, rest) = rest.split_first_chunk()?;
        let sequence = u64::from_be_bytes(rest.try_into().ok()?);
        Some(Self { key: *key, iv: *iv, secret: *secret, sequence })
    }

    fn nonce(&self) -> [u8; NONCE_LEN] {
        let mut nonce = self.iv;
        nonce[4..].iter_mut().zip(self.sequence.to_be_bytes()).for_each(|(to, byte)| *to ^= byte);
        nonce
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.key.zeroize();
        self.iv.zeroize();
        self.secret.zeroize();
    }
}

/// What a record's tag covers besides its content (RFC 8446, 5.2, and RFC 5246, 6.2.3.3).
fn covered(
    suite: Suite,
    sequence: u64,
    header: &[u8; HEADER_BYTES],
    length: usize,
) -> Aad<Covered> {
    let mut bytes = [0; 8 + HEADER_BYTES];
    bytes[..8].copy_from_slice(&sequence.to_be_bytes());
    bytes[8..].copy_from_slice(header);
    Aad::from(match suite.version {
        Version::Tls13 => Covered { bytes, start: 8 },
        Version::Tls12 => {
            bytes[11..].copy_from_slice(&(length as u16).to_be_bytes());
            Covered { bytes, start: 0 }
        }
    })
}

struct Covered {
    bytes: [u8; 8 + HEADER_BYTES],
    start: usize,
}

impl AsRef<[u8]> for Covered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

/// HKDF-Expand-Label with no context (RFC 8446, section 7.1).
fn expand_label(suite: Suite, secret: &[u8], label: &str, out: &mut [u8]) {
    struct Length(usize);
    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let lengths = [0, out.len() as u8, 6 + label.len() as u8];
    let info = [&lengths[..], b"tls13 ", label.as_bytes(), &[0]];
    let secret = Prk::new_less_safe(suite.hkdf(), secret);
    let expanded = secret.expand(&info, Length(out.len())).and_then(|output| output.fill(out));
    expanded.expect("no more than a hash is asked for");
}

const TAG_BYTES: usize = 16;
