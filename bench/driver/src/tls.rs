//! A client's TLS.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// Every server gets the same work: TLS 1.3, X25519, and a full handshake for each client.
pub fn config(certificate: &Path) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate)?)?;
    let provider = CryptoProvider { kx_groups: vec![kx_group::X25519], ..default_provider() };
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config.into())
}

pub fn connection(config: &Arc<ClientConfig>) -> Result<Box<ClientConnection>> {
    Ok(ClientConnection::new(config.clone(), "localhost".try_into()?)?.into())
}

/// Returns what `records` held.
pub fn receive(connection: &mut ClientConnection, mut records: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    while !records.is_empty() {
        connection.read_tls(&mut records)?;
        let state = connection.process_new_packets()?;
        ensure!(!state.peer_has_closed(), "the server hung up");
        let length = state.plaintext_bytes_to_read() as u64;
        connection.reader().take(length).read_to_end(&mut plain)?;
    }
    Ok(plain)
}

/// Sends all records that are due. `plain` is held back until the handshake has ended.
pub fn send(connection: &mut ClientConnection, plain: &[u8], out: &mut impl Write) -> Result<()> {
    connection.writer().write_all(plain)?;
    while connection.wants_write() {
        connection.write_tls(out)?;
    }
    Ok(())
}
