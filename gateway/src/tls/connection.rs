//! One connection: a handshake on rustls's unbuffered API, and then only its keys.

use std::io::{self, ErrorKind};

use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, InsufficientSizeError, UnbufferedStatus,
};

use super::Identity;
use super::records::Records;

pub struct Connection {
    phase: Phase,
    ended: bool,
}

enum Phase {
    Handshake(Box<UnbufferedServerConnection>),
    Traffic(Box<Records>),
    Failed(String),
}

impl Connection {
    pub fn new(identity: &Identity) -> io::Result<Self> {
        let handshake =
            UnbufferedServerConnection::new(identity.server.clone()).map_err(io::Error::other)?;
        Ok(Self { phase: Phase::Handshake(Box::new(handshake)), ended: false })
    }

    /// Takes the whole records off the front of `incoming`, and appends what they yield.
    pub fn process(
        &mut self,
        incoming: &mut Vec<u8>,
        plaintext: &mut Vec<u8>,
        outgoing: &mut Vec<u8>,
    ) {
        let next = match std::mem::replace(&mut self.phase, Phase::Failed(String::new())) {
            Phase::Handshake(handshake) => self.shake(handshake, incoming, plaintext, outgoing),
            other => Ok(other),
        };
        let next = next.and_then(|mut phase| {
            if let (Phase::Traffic(records), false) = (&mut phase, self.ended) {
                self.ended = records.open(incoming, plaintext, outgoing)?;
            }
            Ok(phase)
        });
        self.phase = next.unwrap_or_else(|error| Phase::Failed(error.to_string()));
    }

    /// Appends the record for `plaintext`, or with none, the one that ends the stream.
    pub fn seal(&mut self, plaintext: Option<&[u8]>, outgoing: &mut Vec<u8>) -> io::Result<()> {
        let Phase::Traffic(records) = &mut self.phase else {
            return Err(ErrorKind::NotConnected.into());
        };
        match plaintext {
            Some(plaintext) => records.seal(plaintext, outgoing),
            None => records.end(outgoing),
        }
        .map_err(io::Error::other)
    }

    pub fn is_handshaking(&self) -> bool {
        matches!(self.phase, Phase::Handshake(_))
    }

    /// Whether the peer has said that it will send no more.
    pub fn is_ended(&self) -> bool {
        self.ended
    }

    pub fn failure(&self) -> Option<&str> {
        match &self.phase {
            Phase::Failed(cause) => Some(cause),
            _ => None,
        }
    }

    fn shake(
        &mut self,
        mut handshake: Box<UnbufferedServerConnection>,
        incoming: &mut Vec<u8>,
        plaintext: &mut Vec<u8>,
        outgoing: &mut Vec<u8>,
    ) -> Result<Phase, rustls::Error> {
        let (mut used, mut failure) = (0, None);
        // After a failure there is an alert to send, and nothing more may be read. Nor may what follows
        // the handshake: rustls would hold its answer to a key update back, and drop it with itself.
        while handshake.wants_write() || (failure.is_none() && handshake.is_handshaking()) {
            let UnbufferedStatus { discard, state } =
                handshake.process_tls_records(&mut incoming[used..]);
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
                Err(error) if failure.is_none() => failure = Some(error),
                _ => break,
            }
        }
        incoming.drain(..used);
        match failure {
            Some(error) => Err(error),
            None if handshake.is_handshaking() => Ok(Phase::Handshake(handshake)),
            None => Ok(Phase::Traffic(Box::new(Records::after(*handshake)?))),
        }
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
