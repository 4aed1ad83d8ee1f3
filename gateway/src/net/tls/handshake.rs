//! A handshake, which is rustls's work. At its end only the keys are kept.

use std::cell::RefCell;

use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus};
use rustls::{ConnectionTrafficSecrets as Keys, Error, KeyLog, ProtocolVersion};
use zeroize::Zeroizing;

use super::Identity;
use super::records::{
    Cipher, HANDSHAKE, HEADER_BYTES, Key, PLAINTEXT_BYTES_MAX, Records, Suite, Version,
    record_length,
};

pub struct Handshake {
    connection: UnbufferedServerConnection,
    /// How much of the caller's input rustls has seen. It keeps a split message there.
    offered: usize,
    secrets: Secrets,
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Progress {
    Unfinished(Box<Handshake>),
    Done(Records),
}

/// TLS 1.3's first traffic secrets. They are empty until we have sent our half of the handshake.
#[derive(Default)]
struct Secrets {
    client: Zeroizing<Vec<u8>>,
    server: Zeroizing<Vec<u8>>,
}

impl Handshake {
    /// About what one takes on the heap while it waits for the client.
    pub const BYTES: usize = 4096;

    pub fn new(identity: &Identity) -> Result<Box<Self>, Error> {
        let connection = UnbufferedServerConnection::new(identity.server.clone())?;
        Ok(Box::new(Self { connection, offered: 0, secrets: Secrets::default() }))
    }

    /// Whether `incoming`, a new connection's first bytes, is enough to act on.
    pub fn can_begin(incoming: &[u8]) -> bool {
        incoming.first().is_some_and(|&kind| kind != HANDSHAKE) || next_record(incoming).is_some()
    }

    pub fn can_go_on(&self, incoming: &[u8]) -> bool {
        next_record(&incoming[self.offered..]).is_some()
    }

    /// Whether the work with public keys is behind it.
    pub fn is_cheap_to_finish(&self) -> bool {
        !self.secrets.server.is_empty()
    }

    /// Takes the handshake's records off the front of `incoming`, and appends the answers to
    /// `outgoing`. After an error that has the alert.
    pub fn advance(
        mut self: Box<Self>,
        incoming: &mut Vec<u8>,
        outgoing: &mut Vec<u8>,
    ) -> Result<Progress, Error> {
        // One record at a time, because rustls would read on past the end of the handshake, and a
        // key update there would leave the secrets that it gave us out of date.
        while self.connection.is_handshaking() {
            let rest = &incoming[self.offered..];
            let is_foreign = rest.first().is_some_and(|kind| !RECORD_KINDS.contains(kind));
            let Some(length) = next_record(rest).or(is_foreign.then_some(rest.len())) else {
                return Ok(Progress::Unfinished(self));
            };
            // rustls skips early data, which we never invite, but keeps it and counts it again with
            // each later record. That soon ends the handshake, unless the records are empty.
            if record_length(rest) == Some(HEADER_BYTES) {
                return Err(Error::General("an empty record in the handshake".into()));
            }
            self.offered += length;
            SECRETS.set(std::mem::take(&mut self.secrets));
            let used = self.process(&mut incoming[..self.offered], outgoing);
            self.secrets = SECRETS.take();
            self.offered -= incoming.drain(..used?).len();
            if is_foreign {
                return Err(Error::General("the peer does not speak TLS".into()));
            }
        }
        self.into_records().map(Progress::Done)
    }

    /// Returns how many bytes rustls has finished with.
    fn process(&mut self, input: &mut [u8], outgoing: &mut Vec<u8>) -> Result<usize, Error> {
        let (mut used, mut failure) = (0, None);
        // After a failure there is an alert to send, and nothing more may be read.
        while failure.is_none() || self.connection.wants_write() {
            let UnbufferedStatus { discard, state } =
                self.connection.process_tls_records(&mut input[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::EncodeTlsData(data)) => encode(data, outgoing),
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => break,
                Ok(_) => return Err(Error::HandshakeNotComplete),
                Err(error) if failure.is_none() => failure = Some(error),
                Err(_) => break,
            }
        }
        failure.map_or(Ok(used), Err)
    }

    fn into_records(self) -> Result<Records, Error> {
        let version = match self.connection.protocol_version() {
            Some(ProtocolVersion::TLSv1_3) => Version::Tls13,
            _ => Version::Tls12,
        };
        let (keys, _) = self.connection.dangerous_into_kernel_connection()?;
        let (cipher, sending) = key(keys.tx, &self.secrets.server)?;
        let (_, receiving) = key(keys.rx, &self.secrets.client)?;
        Ok(Records::new(Suite { version, cipher }, sending, receiving))
    }
}

/// The only way by which rustls gives traffic secrets out. It calls this on the thread that runs
/// the handshake, which then takes them. Nothing is written anywhere.
#[derive(Debug)]
pub struct SecretCatcher;

thread_local!(static SECRETS: RefCell<Secrets> = RefCell::default());

impl KeyLog for SecretCatcher {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        SECRETS.with_borrow_mut(|secrets| match label {
            "CLIENT_TRAFFIC_SECRET_0" => secrets.client = secret.to_vec().into(),
            "SERVER_TRAFFIC_SECRET_0" => secrets.server = secret.to_vec().into(),
            _ => {}
        });
    }
}

/// The length of the record at the front, if it is whole. Of one that claims to be longer than any
/// may be, there is enough for rustls to refuse it.
fn next_record(input: &[u8]) -> Option<usize> {
    match record_length(input)? {
        RECORD_BYTES_MAX.. => Some(input.len()),
        length => (length <= input.len()).then_some(length),
    }
}

fn key((sequence, keys): (u64, Keys), secret: &[u8]) -> Result<(Cipher, Key), Error> {
    let (cipher, key, iv) = match keys {
        Keys::Aes128Gcm { key, iv } => (Cipher::Aes128Gcm, key, iv),
        Keys::Aes256Gcm { key, iv } => (Cipher::Aes256Gcm, key, iv),
        Keys::Chacha20Poly1305 { key, iv } => (Cipher::ChaCha20Poly1305, key, iv),
        _ => return Err(Error::General("the cipher is not one whose keys we can hold".into())),
    };
    Ok((cipher, Key::new(key.as_ref(), iv.as_ref(), secret, sequence)))
}

fn encode<Side>(mut data: EncodeTlsData<'_, Side>, outgoing: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(short)) = data.encode(&mut []) {
        let start = outgoing.len();
        outgoing.resize(start + short.required_size, 0);
        data.encode(&mut outgoing[start..]).expect("there is the room that it asked for");
    }
}

const RECORD_KINDS: std::ops::RangeInclusive<u8> = 20..=23;
/// A record of this length or more, header included, is too long for rustls.
const RECORD_BYTES_MAX: usize = HEADER_BYTES + PLAINTEXT_BYTES_MAX + 2048;
