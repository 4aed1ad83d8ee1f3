//! One client's TLS: records in, records out, and no socket.

use std::mem::take;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::UnbufferedClientConnection;
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};

use super::fault::Fault;

/// The buffers are ours, so that an idle client has none. Those of rustls's usual connection stay
/// as large as the last record, which is too much for a million clients after a broadcast.
pub struct Tunnel {
    connection: UnbufferedClientConnection,
    /// The start of a record whose end has not come.
    input: Vec<u8>,
    /// What is to be encrypted once the handshake has ended.
    unsealed: Vec<u8>,
    /// Records that are due to be sent.
    output: Vec<u8>,
    /// After a fault rustls must not be called, since it may still point into input that is gone.
    has_failed: bool,
}

impl Tunnel {
    pub fn new(config: Arc<ClientConfig>, server_name: &str) -> Result<Self, Fault> {
        let name = server_name.to_owned().try_into().expect("the name was checked with the URL");
        let connection = UnbufferedClientConnection::new(config, name)?;
        Ok(Self { connection, input: vec![], unsealed: vec![], output: vec![], has_failed: false })
    }

    /// Appends what `records` held to `plain`, as far as any fault.
    pub fn handle_input(&mut self, records: &[u8], plain: &mut Vec<u8>) -> Result<(), Fault> {
        if self.has_failed {
            return Err(Fault::Ended);
        }
        self.advance(records, plain).inspect_err(|_| self.has_failed = true)
    }

    fn advance(&mut self, records: &[u8], plain: &mut Vec<u8>) -> Result<(), Fault> {
        let (mut input, mut start) = (take(&mut self.input), 0);
        input.extend_from_slice(records);
        loop {
            let UnbufferedStatus { discard, state } =
                self.connection.process_tls_records(&mut input[start..]);
            start += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        start += record.discard;
                        plain.extend_from_slice(record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(mut data) => {
                    append(&mut self.output, RECORD_BYTES_MAX, |room| data.encode(room).ok())?;
                }
                ConnectionState::TransmitTlsData(data) => data.done(),
                ConnectionState::WriteTraffic(mut traffic) if !self.unsealed.is_empty() => {
                    let text = take(&mut self.unsealed);
                    let bytes_max = 2 * text.len() + SEAL_BYTES_MAX;
                    append(&mut self.output, bytes_max, |room| traffic.encrypt(&text, room).ok())?;
                }
                ConnectionState::WriteTraffic(_) | ConnectionState::BlockedHandshake => break,
                _ => return Err(Fault::Ended),
            }
        }
        self.input = input[start..].to_vec();
        Ok(())
    }

    /// Returns all records that are due. `plain` is held back until the handshake has ended.
    pub fn seal(&mut self, plain: &[u8]) -> Vec<u8> {
        self.unsealed.extend_from_slice(plain);
        // The next input finds the connection ended, if this fails.
        _ = self.handle_input(&[], &mut Vec::new());
        take(&mut self.output)
    }
}

/// Has `write` add at most `bytes_max` to `output`. It fails only if the keys are used up.
fn append(
    output: &mut Vec<u8>,
    bytes_max: usize,
    write: impl FnOnce(&mut [u8]) -> Option<usize>,
) -> Result<(), Fault> {
    let start = output.len();
    output.resize(start + bytes_max, 0);
    let written = write(&mut output[start..]);
    output.truncate(start + written.unwrap_or(0));
    written.map(drop).ok_or(rustls::Error::EncryptError.into())
}

/// By RFC 8446, section 5.2.
const RECORD_BYTES_MAX: usize = 5 + (1 << 14) + 256;
/// Room for a record's header and tag, and for a key update before it.
const SEAL_BYTES_MAX: usize = 128;

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rustls::crypto::aws_lc_rs::default_provider;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::{ServerConfig, ServerConnection};

    use super::*;
    use crate::tls::{Identity, Trust};

    #[test]
    fn records_may_be_cut_anywhere_and_what_precedes_the_end_is_kept() {
        let identity = Identity::generate().unwrap();
        for piece_bytes in [1, 1000, 1 << 20] {
            let trust = Trust::Only(identity.certificate.clone());
            let (plain, fault) = converse(&identity, &trust, "127.0.0.1", piece_bytes);
            assert!(plain == ANSWER && matches!(fault, Fault::Ended), "{piece_bytes}: {fault}");
        }
    }

    #[test]
    fn a_stranger_or_another_name_is_refused_unless_anybody_is_trusted() {
        let [identity, other] = [(); 2].map(|()| Identity::generate().unwrap());
        let mistakes = [(&other, "127.0.0.1", "check --ca"), (&identity, "localhost", "in --url")];
        for (trusted, name, hint) in mistakes {
            let trust = Trust::Only(trusted.certificate.clone());
            let (plain, fault) = converse(&identity, &trust, name, 1000);
            assert!(plain.is_empty() && !fault.is_transient());
            assert!(fault.to_string().contains(hint), "{fault}");
        }
        assert!(converse(&identity, &Trust::Anybody, "localhost", 1000).0 == ANSWER);
    }

    /// Talks to a server that answers one request and closes.
    fn converse(
        identity: &Identity,
        trust: &Trust,
        name: &str,
        piece_bytes: usize,
    ) -> (Vec<u8>, Fault) {
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let config = config.with_no_client_auth().with_single_cert(chain, key);
        let mut server = ServerConnection::new(config.unwrap().into()).unwrap();
        let mut tunnel = Tunnel::new(trust.client_config().unwrap().into(), name).unwrap();

        let mut plain = Vec::new();
        for request in [&b"hello"[..], b""] {
            server.read_tls(&mut &tunnel.seal(request)[..]).unwrap();
            if server.process_new_packets().unwrap().plaintext_bytes_to_read() == 5 {
                server.writer().write_all(ANSWER).unwrap();
                server.send_close_notify();
            }
            let mut records = Vec::new();
            while server.wants_write() {
                server.write_tls(&mut records).unwrap();
            }
            for piece in records.chunks(piece_bytes) {
                if let Err(fault) = tunnel.handle_input(piece, &mut plain) {
                    // This takes what was due before the fault.
                    tunnel.seal(b"");
                    assert!(tunnel.seal(b"too late").is_empty());
                    return (plain, fault);
                }
                let is_idle = plain.len() == ANSWER.len() && tunnel.input.is_empty();
                assert!(!is_idle || tunnel.input.capacity() + tunnel.unsealed.capacity() == 0);
            }
        }
        panic!("the request did not follow the handshake");
    }

    /// Several records long.
    const ANSWER: &[u8] = &[7; 40_000];
}
