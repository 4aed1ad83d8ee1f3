//! Seeded runs against whole rustls connections. A failure names its seed.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{
    ClientConfig, ClientConnection, Connection, KeyLog, RootCertStore, ServerConfig,
    ServerConnection, SupportedCipherSuite,
};

use super::*;
use crate::net::options as config;
use crate::net::tls::{Handshake, Identity, Progress, SUITES};

#[test]
fn rustls_client_and_we_hear_all_that_the_other_says() {
    let site = Site::new();
    for seed in 0..120 {
        let random = &mut Rng::with_seed(seed);
        // The other three need an RSA certificate, and differ only in the handshake.
        let suite = SUITES[seed as usize % 6];
        let mut client = site.client(suite, None);
        let (mut ours, mut behind) = shake_hands(&site.identity, &mut client, random);
        for _ in 0..12 {
            let said = text(random);
            if suite.tls13().is_some() && random.bool() {
                client.refresh_traffic_keys().unwrap();
            }
            client.writer().write_all(&said).unwrap();
            behind.extend(output(&mut client));
            let (stream, mut sent) = (std::mem::take(&mut behind), Vec::new());
            let piece = random.usize(1..=stream.len().max(1)).max(stream.len() / 50);
            assert!(read(&mut ours, &stream, piece, &mut sent).unwrap() == said, "seed {seed}");

            let said = text(random);
            ours.seal(&said[..], &mut sent).unwrap();
            assert!(hear(&mut client, &sent).unwrap() == (said, false), "seed {seed}");
        }
        let mut sent = Vec::new();
        client.send_close_notify();
        read(&mut ours, &output(&mut client), 1, &mut sent).unwrap();
        ours.end(&mut sent);
        assert!(ours.peer_has_ended() && hear(&mut client, &sent).unwrap().1, "seed {seed}");
    }
}

/// Both are given the same bytes under the same keys: padding, split key updates and faults.
#[test]
fn rustls_server_and_we_make_the_same_of_a_stream() {
    let (site, mut outcomes) = (Site::new(), HashMap::new());
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (suite, secrets) = (seed as usize % 3, Arc::<Secrets>::default());
        let mut client = site.client(SUITES[suite], Some(secrets.clone()));
        let config = Arc::new(ServerConfig::clone(&site.identity.server));
        let mut server = Connection::from(ServerConnection::new(config).unwrap());
        while server.is_handshaking() {
            hear(&mut server, &output(&mut client)).unwrap();
            hear(&mut client, &output(&mut server)).unwrap();
        }
        let (suite, secret) = (Suite::ALL[suite], &secrets.0.lock()["CLIENT_TRAFFIC_SECRET_0"]);
        let mut ours =
            Records::new(suite, Key::derive(suite, &[0; 48]), Key::derive(suite, secret));

        let mut forger = Forger::new(suite, secret);
        (0..8).for_each(|_| forge(&mut forger, random));
        let piece = random.usize(1..=forger.stream.len()).max(forger.stream.len() / 50);
        let read = read(&mut ours, &forger.stream, piece, &mut Vec::new());
        let we_heard = read.as_ref().ok().map(|text| (text.clone(), ours.peer_has_ended()));
        let it_heard = hear(&mut server, &forger.stream);
        assert!(
            we_heard == it_heard.clone().ok(),
            "seed {seed}: {:?}, {:?}",
            read.err(),
            it_heard.err()
        );
        *outcomes.entry(we_heard.map(|(_, has_ended)| has_ended)).or_insert(0) += 1;
    }
    assert!(outcomes.len() == 3 && outcomes.values().all(|&count| count > 20), "{outcomes:?}");
}

/// The client has its ticket from another server of the same name.
#[test]
fn early_data_is_skipped_and_cannot_be_endless() {
    let site = Site::new();
    let mut config = site.client_config(SUITES[1]);
    config.enable_early_data = true;
    let config = Arc::new(config);
    let connect = || ClientConnection::new(config.clone(), "site".try_into().unwrap()).unwrap();
    let builder = ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut other = builder.with_cert_resolver(site.identity.server.cert_resolver.clone());
    other.max_early_data_size = 16_384;
    let mut other = Connection::from(ServerConnection::new(other.into()).unwrap());
    let mut client = Connection::from(connect());
    while other.is_handshaking() {
        hear(&mut other, &output(&mut client)).unwrap();
        hear(&mut client, &output(&mut other)).unwrap();
    }
    let eager = || {
        let mut client = connect();
        client.early_data().unwrap().write_all(&[1; 4000]).unwrap();
        Connection::from(client)
    };

    let (mut client, mut flooder) = (eager(), eager());
    let (mut ours, _) = shake_hands(&site.identity, &mut client, &mut Rng::with_seed(0));
    client.writer().write_all(b"ring").unwrap();
    assert_eq!(read(&mut ours, &output(&mut client), 1, &mut Vec::new()).unwrap(), b"ring");

    let mut flood = output(&mut flooder);
    flood.truncate(record_length(&flood).unwrap());
    flood.extend([APPLICATION_DATA, 3, 3, 0, 0].repeat(1000));
    assert!(Handshake::new(&site.identity).unwrap().advance(&mut flood, &mut Vec::new()).is_err());
}

fn forge(forger: &mut Forger, random: &mut Rng) {
    let zeros = random.choice([0, 1, 200]).unwrap();
    match random.u8(..100) {
        0..60 => {
            let content = text(random);
            let content = &content[..content.len().min(PLAINTEXT_BYTES_MAX)];
            let room = PLAINTEXT_BYTES_MAX - content.len();
            forger.padded(APPLICATION_DATA, content, random.choice([0, room / 2, room]).unwrap());
        }
        60..92 => {
            for part in [24, 0, 0, 1, random.u8(..2)].chunks(random.usize(1..=5)) {
                forger.padded(HANDSHAKE, part, zeros);
            }
            forger.next_key();
        }
        92..95 => _ = forger.padded(ALERT, &[1, 0], zeros),
        95 => _ = forger.padded(ALERT, &[2, 80], zeros),
        96 => _ = forger.padded(APPLICATION_DATA, &[1; PLAINTEXT_BYTES_MAX], 1),
        97 => _ = forger.padded(HANDSHAKE, &[24, 0, 0, 1, 2], zeros),
        98 => _ = forger.padded(random.choice([0, 20, 24]).unwrap(), &[], zeros),
        _ => _ = forger.next_key().record(APPLICATION_DATA, b"under a key that was not announced"),
    }
}

/// Returns our end, and what the client sent behind the handshake.
fn shake_hands(
    identity: &Identity,
    client: &mut Connection,
    random: &mut Rng,
) -> (Records, Vec<u8>) {
    let (mut handshake, mut incoming) = (Handshake::new(identity).unwrap(), Vec::new());
    loop {
        let flight = output(client);
        assert!(!flight.is_empty(), "the handshake stands still");
        let mut pieces = flight.chunks(random.usize(1..=flight.len()));
        while let Some(piece) = pieces.next() {
            let mut sent = Vec::new();
            incoming.extend_from_slice(piece);
            let progress = handshake.advance(&mut incoming, &mut sent).unwrap();
            hear(client, &sent).unwrap();
            match progress {
                Progress::Unfinished(unfinished) => handshake = unfinished,
                Progress::Done(records) => {
                    incoming.extend(pieces.flatten());
                    return (records, incoming);
                }
            }
        }
    }
}

/// Returns the plaintext, and whether the peer has ended.
fn hear(connection: &mut Connection, mut stream: &[u8]) -> Result<(Vec<u8>, bool), rustls::Error> {
    let (mut plaintext, mut has_ended) = (Vec::new(), false);
    while !stream.is_empty() && !has_ended {
        connection.read_tls(&mut stream).unwrap();
        let state = connection.process_new_packets()?;
        let length = state.plaintext_bytes_to_read() as u64;
        connection.reader().take(length).read_to_end(&mut plaintext).unwrap();
        has_ended = state.peer_has_closed();
    }
    Ok((plaintext, has_ended))
}

fn output(connection: &mut Connection) -> Vec<u8> {
    let mut records = Vec::new();
    while connection.write_tls(&mut records).unwrap() > 0 {}
    records
}

fn text(random: &mut Rng) -> Vec<u8> {
    let lengths = [0, 1, random.usize(..300), 16_383, 16_384, 16_385, random.usize(..40_000)];
    let mut text = vec![0; random.choice(lengths).unwrap()];
    // A run of zeros at the end must not be taken for padding.
    let filled = text.len() - random.usize(..=text.len().min(2));
    random.fill(&mut text[..filled]);
    text
}

struct Site {
    identity: Identity,
    roots: RootCertStore,
}

impl Site {
    fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["site".into()]).unwrap();
        let (cert_pem, key_pem) = (made.cert.pem(), made.signing_key.serialize_pem());
        let config =
            config::Tls { cert_pem, key_pem: key_pem.as_str().into(), ..Default::default() };
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        Self { identity: Identity::load(&config).unwrap(), roots }
    }

    fn client_config(&self, suite: SupportedCipherSuite) -> ClientConfig {
        let provider = CryptoProvider { cipher_suites: vec![suite], ..default_provider() };
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_protocol_versions(&[suite.version()]).unwrap();
        builder.with_root_certificates(self.roots.clone()).with_no_client_auth()
    }

    fn client(&self, suite: SupportedCipherSuite, secrets: Option<Arc<Secrets>>) -> Connection {
        let mut config = self.client_config(suite);
        secrets.into_iter().for_each(|secrets| config.key_log = secrets);
        // So that the handshake's messages are split over records too.
        config.max_fragment_size = Some(64).filter(|_| suite == SUITES[0] || suite == SUITES[3]);
        let mut client = ClientConnection::new(config.into(), "site".try_into().unwrap()).unwrap();
        client.set_buffer_limit(None);
        client.into()
    }
}

#[derive(Debug, Default)]
struct Secrets(Mutex<HashMap<String, Vec<u8>>>);

impl KeyLog for Secrets {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        self.0.lock().insert(label.into(), secret.into());
    }
}
