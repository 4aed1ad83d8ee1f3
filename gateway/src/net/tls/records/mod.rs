//! An established connection as plain data (RFC 8446, sections 4.6.3, 5 and 6, and RFC 5246,
//! sections 6.2 and 7.2).
//!
//! It is two keys and a few flags, so it is small, and another process can go on with it. This
//! folder uses nothing else of the gateway's, so that the fuzzer can build it alone.

mod keys;

use bytes::{Buf, BufMut};
use keys::Expanded;
pub use keys::{Cipher, Key, Suite, Version};

pub struct Records {
    suite: Suite,
    sending: Key,
    receiving: Key,
    /// How much of a key update has come. It may be split over records.
    update_bytes: u8,
    /// The peer has asked for a new sending key. It gets one before our next data.
    owes_update: bool,
    peer_has_ended: bool,
    has_ended: bool,
}

/// What [`Records::open`] did to its input.
#[derive(Debug, Default, PartialEq)]
pub struct Opened {
    /// So many bytes were whole records. The rest is untouched.
    pub used: usize,
    /// So many bytes of plaintext are now at the front.
    pub plaintext: usize,
}

/// Why a connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("a record of a kind that may not come now")]
    UnexpectedMessage,
    #[error("a record that the peer's key did not seal")]
    BadRecordMac,
    #[error("a record that is too long")]
    RecordOverflow,
    #[error("a key update with an unknown value")]
    IllegalParameter,
    #[error("an alert or a key update of the wrong length")]
    DecodeError,
    #[error("the peer sent alert {0}")]
    Alert(u8),
    #[error("the key has been used for as many records as is safe")]
    WornOut,
    #[error("the connection has ended")]
    Ended,
}

impl Records {
    pub const SAVED_BYTES: usize = 5 + 2 * Key::SAVED_BYTES;

    pub fn new(suite: Suite, sending: Key, receiving: Key) -> Self {
        let (update_bytes, owes_update, peer_has_ended, has_ended) = Default::default();
        Self { suite, sending, receiving, update_bytes, owes_update, peer_has_ended, has_ended }
    }

    /// Decrypts the whole records at the front of `input`, in place. After a fault, any alert that
    /// names it is in `outgoing`, and the connection must be dropped.
    pub fn open(&mut self, input: &mut [u8], outgoing: &mut Vec<u8>) -> Result<Opened, Fault> {
        self.open_all(input).inspect_err(|fault| {
            self.finish(fault.alert().map(|alert| [FATAL, alert]), outgoing);
        })
    }

    /// Appends the records for all of `plaintext`. After a fault, none of them need be sent.
    pub fn seal(&mut self, mut plaintext: impl Buf, outgoing: &mut Vec<u8>) -> Result<(), Fault> {
        if self.has_ended {
            return Err(Fault::Ended);
        }
        let (suite, mut expanded) = (self.suite, self.sending.expand(self.suite));
        while plaintext.has_remaining() {
            // A key's last record is kept for the update, or for the alert that ends the stream.
            if self.owes_update || self.sending.sequence >= suite.records_max() - 1 {
                expanded = self.update_sending_key(&expanded, outgoing)?;
            }
            let content = (&mut plaintext).take(PLAINTEXT_BYTES_MAX);
            self.sending.seal(suite, &expanded, APPLICATION_DATA, content, outgoing);
        }
        Ok(())
    }

    /// Appends the record that says that we will send no more, unless that has been said.
    pub fn end(&mut self, outgoing: &mut Vec<u8>) {
        self.finish(Some([WARNING, CLOSE_NOTIFY]), outgoing);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn peer_has_ended(&self) -> bool {
        self.peer_has_ended
    }

    /// Writes [`Self::SAVED_BYTES`], which are secret. Of this connection and the one that is
    /// restored from them, only one may ever seal again.
    pub fn save(&self, out: &mut impl BufMut) {
        let suite = Suite::ALL.iter().position(|&suite| suite == self.suite);
        out.put_slice(&[suite.expect("the table has them all") as u8, self.update_bytes]);
        out.put_slice(&[self.owes_update, self.peer_has_ended, self.has_ended].map(u8::from));
        self.sending.save(out);
        self.receiving.save(out);
    }

    pub fn restore(saved: &[u8]) -> Option<Self> {
        let (&[suite, update_bytes, owes_update, peer_has_ended, has_ended], keys) =
            saved.split_first_chunk()?;
        let suite = *Suite::ALL.get(usize::from(suite))?;
        let (sending, receiving) = keys.split_at_checked(Key::SAVED_BYTES)?;
        let restored = Self {
            suite,
            sending: Key::restore(sending)?,
            receiving: Key::restore(receiving)?,
            update_bytes,
            owes_update: owes_update != 0,
            peer_has_ended: peer_has_ended != 0,
            has_ended: has_ended != 0,
        };
        (restored.has_ended || restored.sending.sequence < suite.records_max()).then_some(restored)
    }

    fn open_all(&mut self, input: &mut [u8]) -> Result<Opened, Fault> {
        let (suite, mut opened, mut expanded, mut signals) =
            (self.suite, Opened::default(), None, 0);
        while let Some(length) = record_length(&input[opened.used..]) {
            if self.peer_has_ended {
                break;
            } else if length > HEADER_BYTES + suite.body_bytes_max() {
                return Err(Fault::RecordOverflow);
            }
            let Some(record) = input[opened.used..].get_mut(..length) else { break };
            let key = expanded.get_or_insert_with(|| self.receiving.expand(suite));
            let (kind, content) = self.receiving.open(suite, key, record)?;
            match kind {
                // Nothing may come between the parts of a key update.
                _ if self.update_bytes > 0 && kind != HANDSHAKE => {
                    return Err(Fault::UnexpectedMessage);
                }
                APPLICATION_DATA => {
                    let start = opened.used + content.start;
                    input.copy_within(start..start + content.len(), opened.plaintext);
                    opened.plaintext += content.len();
                }
                _ if signals == SIGNALS_PER_READ_MAX => return Err(Fault::UnexpectedMessage),
                ALERT => self.read_alert(&record[content])?,
                // In TLS 1.2 it would be a renegotiation.
                HANDSHAKE if suite.version == Version::Tls13 => {
                    self.read_key_update(&record[content])?;
                    expanded = None;
                }
                _ => return Err(Fault::UnexpectedMessage),
            }
            signals += usize::from(kind != APPLICATION_DATA);
            opened.used += length;
        }
        // Whatever follows the peer's end is ignored.
        Ok(Opened { used: if self.peer_has_ended { input.len() } else { opened.used }, ..opened })
    }

    fn read_alert(&mut self, content: &[u8]) -> Result<(), Fault> {
        match (self.suite.version, content) {
            (_, [_, CLOSE_NOTIFY]) => self.peer_has_ended = true,
            (Version::Tls13, [_, USER_CANCELED]) | (Version::Tls12, [WARNING, _]) => {}
            (_, &[_, description]) => return Err(Fault::Alert(description)),
            (_, []) => return Err(Fault::UnexpectedMessage),
            _ => return Err(Fault::DecodeError),
        }
        Ok(())
    }

    /// No other handshake message may come from a client, since we never ask for its certificate.
    fn read_key_update(&mut self, content: &[u8]) -> Result<(), Fault> {
        if content.is_empty() {
            return Err(Fault::UnexpectedMessage);
        }
        for (index, &byte) in content.iter().enumerate() {
            match KEY_UPDATE_START.get(usize::from(self.update_bytes)) {
                Some(&expected) if byte == expected => self.update_bytes += 1,
                Some(_) if self.update_bytes == 0 => return Err(Fault::UnexpectedMessage),
                Some(_) => return Err(Fault::DecodeError),
                None if byte > 1 => return Err(Fault::IllegalParameter),
                // What follows would be under the old key.
                None if index + 1 < content.len() => return Err(Fault::UnexpectedMessage),
                None => {
                    self.receiving.update(self.suite);
                    (self.update_bytes, self.owes_update) = (0, self.owes_update || byte == 1);
                }
            }
        }
        Ok(())
    }

    fn update_sending_key(&mut self, old: &Expanded, out: &mut Vec<u8>) -> Result<Expanded, Fault> {
        if self.suite.version == Version::Tls12 {
            self.has_ended = true;
            return Err(Fault::WornOut);
        }
        let update = Buf::chain(&KEY_UPDATE_START[..], &[UPDATE_NOT_REQUESTED][..]);
        self.sending.seal(self.suite, old, HANDSHAKE, update, out);
        self.sending.update(self.suite);
        self.owes_update = false;
        Ok(self.sending.expand(self.suite))
    }

    fn finish(&mut self, alert: Option<[u8; 2]>, outgoing: &mut Vec<u8>) {
        if let (false, Some(alert)) = (std::mem::replace(&mut self.has_ended, true), alert) {
            let expanded = self.sending.expand(self.suite);
            self.sending.seal(self.suite, &expanded, ALERT, &alert[..], outgoing);
        }
    }
}

impl Fault {
    /// The number of the alert that tells the peer.
    fn alert(self) -> Option<u8> {
        match self {
            Self::UnexpectedMessage => Some(10),
            Self::BadRecordMac => Some(20),
            Self::RecordOverflow => Some(22),
            Self::IllegalParameter => Some(47),
            Self::DecodeError => Some(50),
            Self::Alert(_) | Self::WornOut | Self::Ended => None,
        }
    }
}

/// The length of the first record in `input`, header included, or `None` if the header is not
/// complete.
pub fn record_length(input: &[u8]) -> Option<usize> {
    let &[_, _, _, high, low] = input.first_chunk()?;
    Some(HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])))
}

pub const HEADER_BYTES: usize = 5;
/// The most that one record holds.
pub const PLAINTEXT_BYTES_MAX: usize = 1 << 14;
/// The most alerts and key updates in one read. A read could hold thousands, and no rate limit
/// would count the work of deriving their keys. A real client sends one in millions of records.
const SIGNALS_PER_READ_MAX: usize = 32;

pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;
const WARNING: u8 = 1;
const FATAL: u8 = 2;
const CLOSE_NOTIFY: u8 = 0;
const USER_CANCELED: u8 = 90;
/// The message's type, and its length of one byte.
const KEY_UPDATE_START: [u8; 4] = [24, 0, 0, 1];
const UPDATE_NOT_REQUESTED: u8 = 0;
