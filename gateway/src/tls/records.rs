//! The records of an established connection (RFC 8446, section 5, and RFC 5246, section 6.2).
//!
//! A whole rustls connection keeps some 2 KB that only its handshake needed. So once that is done it
//! is traded for its keys, by the interface that rustls has for kernel TLS. Every record is still
//! protected, and every key derived, by rustls: this file only finds the records and counts them.

use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, MessageDecrypter, MessageEncrypter,
    OutboundPlainMessage,
};
use rustls::kernel::KernelConnection;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::{
    AlertDescription, ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion,
    SupportedCipherSuite,
};

pub struct Records {
    schedule: KernelConnection<ServerConnectionData>,
    sending: Direction<dyn MessageEncrypter>,
    receiving: Direction<dyn MessageDecrypter>,
}

/// A key, and the number of the next record under it. No number is used twice.
struct Direction<Cipher: ?Sized> {
    cipher: Box<Cipher>,
    sequence: u64,
}

impl Records {
    pub fn after(handshake: UnbufferedServerConnection) -> Result<Self, Error> {
        let (secrets, schedule) = handshake.dangerous_into_kernel_connection()?;
        let suite = schedule.negotiated_cipher_suite();
        Ok(Self {
            schedule,
            sending: sending(suite, secrets.tx)?,
            receiving: receiving(suite, secrets.rx)?,
        })
    }

    /// Takes the whole records off the front of `incoming`. Returns whether the peer has ended.
    /// After an error, an alert is in `outgoing`, and nothing more may be done.
    pub fn open(
        &mut self,
        incoming: &mut Vec<u8>,
        plaintext: &mut Vec<u8>,
        outgoing: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let length_max = PLAINTEXT_BYTES_MAX + if self.is_1_3() { 256 } else { 2048 };
        let (mut rest, mut key_updates) = (&mut incoming[..], 0);
        while let Some(&[kind, major, minor, high, low]) = rest.first_chunk() {
            let length = usize::from(u16::from_be_bytes([high, low]));
            if length > length_max {
                return Err(self.fail(Error::PeerSentOversizedRecord, outgoing));
            }
            if rest.len() < HEADER_BYTES + length {
                break;
            }
            let record;
            (record, rest) = rest.split_at_mut(HEADER_BYTES + length);
            let version = u16::from_be_bytes([major, minor]).into();
            let record =
                InboundOpaqueMessage::new(kind.into(), version, &mut record[HEADER_BYTES..]);
            let message = self.decrypt(record).map_err(|error| self.fail(error, outgoing))?;
            match (message.typ, message.payload) {
                (ContentType::ApplicationData, data) => plaintext.extend_from_slice(data),
                (ContentType::Alert, &[_, description]) => match description.into() {
                    AlertDescription::CloseNotify | AlertDescription::UserCanceled => {
                        incoming.clear();
                        return Ok(true);
                    }
                    description => return Err(Error::AlertReceived(description)),
                },
                (ContentType::Handshake, &[KEY_UPDATE, 0, 0, 1, asks_for_ours @ (0 | 1)])
                    if self.is_1_3() && key_updates < KEY_UPDATES_PER_READ_MAX =>
                {
                    key_updates += 1;
                    self.change_receiving_key()?;
                    if asks_for_ours == 1 {
                        self.change_sending_key(outgoing)?;
                    }
                }
                // Renegotiation is among these, and a key update that is split over records.
                _ => return Err(self.fail(unexpected(), outgoing)),
            }
        }
        let left = rest.len();
        incoming.drain(..incoming.len() - left);
        Ok(false)
    }

    /// `plaintext` is at most one record's worth.
    pub fn seal(&mut self, plaintext: &[u8], outgoing: &mut Vec<u8>) -> Result<(), Error> {
        let limit = match self.schedule.negotiated_cipher_suite() {
            SupportedCipherSuite::Tls12(suite) => suite.common.confidentiality_limit,
            SupportedCipherSuite::Tls13(suite) => suite.common.confidentiality_limit,
        };
        if self.sending.sequence >= limit - 1 {
            self.change_sending_key(outgoing)?;
        }
        self.write(ContentType::ApplicationData, plaintext, outgoing)
    }

    pub fn end(&mut self, outgoing: &mut Vec<u8>) -> Result<(), Error> {
        self.write(ContentType::Alert, &[WARNING, AlertDescription::CloseNotify.into()], outgoing)
    }

    fn decrypt<'a>(
        &mut self,
        record: InboundOpaqueMessage<'a>,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        // In TLS 1.3 the outer type is a constant, which the decrypter takes for granted.
        if self.is_1_3() && record.typ != ContentType::ApplicationData {
            return Err(unexpected());
        }
        self.receiving.sequence += 1;
        self.receiving.cipher.decrypt(record, self.receiving.sequence - 1)
    }

    fn change_receiving_key(&mut self) -> Result<(), Error> {
        self.receiving =
            receiving(self.schedule.negotiated_cipher_suite(), self.schedule.update_rx_secret()?)?;
        Ok(())
    }

    /// TLS 1.2 cannot, so a connection whose key is worn out ends.
    fn change_sending_key(&mut self, outgoing: &mut Vec<u8>) -> Result<(), Error> {
        if !self.is_1_3() {
            return Err(Error::EncryptError);
        }
        self.write(ContentType::Handshake, &[KEY_UPDATE, 0, 0, 1, 0], outgoing)?;
        self.sending =
            sending(self.schedule.negotiated_cipher_suite(), self.schedule.update_tx_secret()?)?;
        Ok(())
    }

    fn fail(&mut self, error: Error, outgoing: &mut Vec<u8>) -> Error {
        let alert = match error {
            Error::DecryptError => AlertDescription::BadRecordMac,
            Error::PeerSentOversizedRecord => AlertDescription::RecordOverflow,
            _ => AlertDescription::UnexpectedMessage,
        };
        self.write(ContentType::Alert, &[FATAL, alert.into()], outgoing).err().unwrap_or(error)
    }

    fn write(
        &mut self,
        typ: ContentType,
        payload: &[u8],
        outgoing: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let message = plain(typ, payload);
        self.sending.sequence += 1;
        outgoing
            .append(&mut self.sending.cipher.encrypt(message, self.sending.sequence - 1)?.encode());
        Ok(())
    }

    fn is_1_3(&self) -> bool {
        self.schedule.protocol_version() == ProtocolVersion::TLSv1_3
    }
}

fn sending(
    suite: SupportedCipherSuite,
    (sequence, secrets): (u64, ConnectionTrafficSecrets),
) -> Result<Direction<dyn MessageEncrypter>, Error> {
    let (key, iv) = parts(secrets)?;
    let mut cipher = match suite {
        SupportedCipherSuite::Tls13(suite) => suite.aead_alg.encrypter(key, iv),
        SupportedCipherSuite::Tls12(suite) => {
            let (fixed, explicit) =
                iv.as_ref().split_at(suite.aead_alg.key_block_shape().fixed_iv_len);
            suite.aead_alg.encrypter(key, fixed, explicit)
        }
    };
    // The backend's AES-GCM refuses a nonce that does not count up, and takes the first that it sees
    // for that of record zero. So it is shown that one, on an empty record that is thrown away.
    if sequence > 0 {
        cipher.encrypt(plain(ContentType::ApplicationData, &[]), 0)?;
    }
    Ok(Direction { cipher, sequence })
}

fn receiving(
    suite: SupportedCipherSuite,
    (sequence, secrets): (u64, ConnectionTrafficSecrets),
) -> Result<Direction<dyn MessageDecrypter>, Error> {
    let (key, iv) = parts(secrets)?;
    let cipher = match suite {
        SupportedCipherSuite::Tls13(suite) => suite.aead_alg.decrypter(key, iv),
        SupportedCipherSuite::Tls12(suite) => suite
            .aead_alg
            .decrypter(key, &iv.as_ref()[..suite.aead_alg.key_block_shape().fixed_iv_len]),
    };
    Ok(Direction { cipher, sequence })
}

/// Both versions call themselves 1.2 on the wire.
fn plain(typ: ContentType, payload: &[u8]) -> OutboundPlainMessage<'_> {
    OutboundPlainMessage { typ, version: ProtocolVersion::TLSv1_2, payload: payload.into() }
}

fn parts(secrets: ConnectionTrafficSecrets) -> Result<(AeadKey, Iv), Error> {
    use ConnectionTrafficSecrets::*;
    match secrets {
        Aes128Gcm { key, iv } | Aes256Gcm { key, iv } | Chacha20Poly1305 { key, iv } => {
            Ok((key, iv))
        }
        _ => Err(Error::General("the cipher is not one whose keys we can hold".into())),
    }
}

fn unexpected() -> Error {
    Error::General("an unexpected record".into())
}

const HEADER_BYTES: usize = 5;
/// The most that one record holds.
pub const PLAINTEXT_BYTES_MAX: usize = 1 << 14;
/// One read could hold thousands, each of which derives keys on the reactor and is no message that
/// a rate would count. A real client sends one in millions of records.
const KEY_UPDATES_PER_READ_MAX: usize = 16;
const KEY_UPDATE: u8 = 24;
const WARNING: u8 = 1;
const FATAL: u8 = 2;
