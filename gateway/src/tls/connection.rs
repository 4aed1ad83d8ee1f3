//! One connection on rustls's unbuffered API, which leaves every buffer to its caller.

use std::io::{self, ErrorKind};

use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, InsufficientSizeError,
    UnbufferedStatus,
};

use super::Identity;

pub struct Connection {
    inner: UnbufferedServerConnection,
    ended: bool,
    failure: Option<Box<str>>,
}

impl Connection {
    pub fn new(identity: &Identity) -> io::Result<Self> {
        let inner =
            UnbufferedServerConnection::new(identity.0.clone()).map_err(io::Error::other)?;
        Ok(Self { inner, ended: false, failure: None })
    }

    /// Takes the whole records off the front of `incoming`, and appends what they yield.
    pub fn process(
        &mut self,
        incoming: &mut Vec<u8>,
        plaintext: &mut Vec<u8>,
        outgoing: &mut Vec<u8>,
    ) {
        let mut used = 0;
        // After a failure there is an alert to send, and nothing more may be read.
        while self.failure.is_none() || self.inner.wants_write() {
            let UnbufferedStatus { discard, state } =
                self.inner.process_tls_records(&mut incoming[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(Ok(record)) = traffic.next_record() {
                        used += record.discard;
                        plaintext.extend_from_slice(record.payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(data)) => encode(data, outgoing),
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::PeerClosed) => self.ended = true,
                Ok(_) => break,
                Err(_) if self.failure.is_some() => break,
                Err(error) => self.failure = Some(error.to_string().into()),
            }
        }
        incoming.drain(..used);
    }

    /// Appends the record for `plaintext`, or with none, the one that ends the stream.
    pub fn seal(
        &mut self,
        incoming: &mut Vec<u8>,
        plaintext: Option<&[u8]>,
        outgoing: &mut Vec<u8>,
    ) -> io::Result<()> {
        loop {
            let UnbufferedStatus { discard, state } = self.inner.process_tls_records(incoming);
            let sealed = match state {
                // Worn keys are replaced between writes, with a message of TLS's own.
                Ok(ConnectionState::EncodeTlsData(data)) => {
                    encode(data, outgoing);
                    None
                }
                Ok(ConnectionState::TransmitTlsData(data)) => {
                    data.done();
                    None
                }
                Ok(ConnectionState::WriteTraffic(mut traffic)) => {
                    let start = outgoing.len();
                    let mut room = plaintext.map_or(0, <[u8]>::len) + OVERHEAD_BYTES;
                    Some(loop {
                        outgoing.resize(start + room, 0);
                        let result = match plaintext {
                            Some(plaintext) => traffic.encrypt(plaintext, &mut outgoing[start..]),
                            None => traffic.queue_close_notify(&mut outgoing[start..]),
                        };
                        outgoing.truncate(start + *result.as_ref().unwrap_or(&0));
                        match result {
                            Err(EncryptError::InsufficientSize(needed)) => {
                                room = needed.required_size
                            }
                            result => break result.map(drop).map_err(io::Error::other),
                        }
                    })
                }
                _ => Some(Err(ErrorKind::NotConnected.into())),
            };
            incoming.drain(..discard);
            if let Some(sealed) = sealed {
                return sealed;
            }
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.inner.is_handshaking()
    }

    /// Whether the peer has said that it will send no more.
    pub fn is_ended(&self) -> bool {
        self.ended
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }
}

fn encode<Side>(mut data: EncodeTlsData<'_, Side>, outgoing: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(InsufficientSizeError { required_size })) =
        data.encode(&mut [])
    {
        let start = outgoing.len();
        outgoing.resize(start + required_size, 0);
        data.encode(&mut outgoing[start..]).expect("there is the room that it asked for");
    }
}

/// A record's header, nonce and tag.
const OVERHEAD_BYTES: usize = 64;
