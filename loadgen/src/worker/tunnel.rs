//! One client's TLS: records in, records out, and no socket.

use std::io::{Read, Write};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};

use super::fault::Fault;

pub struct Tunnel(Box<ClientConnection>);

impl Tunnel {
    pub fn new(config: Arc<ClientConfig>, server_name: &str) -> Result<Self, Fault> {
        let name = server_name.to_owned().try_into().expect("the name was checked with the URL");
        let mut connection = ClientConnection::new(config, name)?;
        // All that is written is taken out again at once, but for the request.
        connection.set_buffer_limit(None);
        Ok(Self(Box::new(connection)))
    }

    /// Appends what `records` held to `plain`, as far as any fault.
    pub fn handle_input(&mut self, mut records: &[u8], plain: &mut Vec<u8>) -> Result<(), Fault> {
        while !records.is_empty() {
            self.0.read_tls(&mut records).map_err(|error| Fault::Socket(error.kind()))?;
            let state = self.0.process_new_packets()?;
            let start = plain.len();
            plain.resize(start + state.plaintext_bytes_to_read(), 0);
            self.0.reader().read_exact(&mut plain[start..]).expect("that much is there");
            if state.peer_has_closed() {
                return Err(Fault::Ended);
            }
        }
        Ok(())
    }

    /// Returns all records that are due. `plain` is held back until the handshake has ended.
    pub fn seal(&mut self, plain: &[u8]) -> Vec<u8> {
        self.0.writer().write_all(plain).expect("the buffer has no limit");
        let mut records = Vec::new();
        while self.0.wants_write() {
            self.0.write_tls(&mut records).expect("a vector takes everything");
        }
        records
    }
}

#[cfg(test)]
mod tests {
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
        for (trusted, name) in [(&other, "127.0.0.1"), (&identity, "localhost")] {
            let trust = Trust::Only(trusted.certificate.clone());
            let (plain, fault) = converse(&identity, &trust, name, 1000);
            assert!(plain.is_empty() && !fault.is_transient());
            assert!(fault.to_string().contains("check --ca"), "{fault}");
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
                    return (plain, fault);
                }
            }
        }
        panic!("the request did not follow the handshake");
    }

    /// Several records long.
    const ANSWER: &[u8] = &[7; 40_000];
}
