//! The record layer, held against RFC 8448's trace, against rustls, and against the RFCs' rules.

mod beside_rustls;
mod rules;

use super::records::*;

const AES_128: Suite = Suite::ALL[0];

/// The simple handshake of RFC 8448, section 3. The server's first record was a session ticket.
#[test]
fn trace_of_rfc_8448_is_read_and_written_byte_for_byte() {
    let client = hex("9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5");
    let server = hex("a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643");
    let mut sending = Key::derive(AES_128, &server);
    sending.sequence = 1;
    let mut records = Records::new(AES_128, sending, Key::derive(AES_128, &client));
    let (data, mut sent) = ((0..50).collect::<Vec<u8>>(), Vec::new());

    let from_client =
        hex("1703030043 a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5
        b46b395bd54a9a20441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4
        1703030013 c9872760655666b74d7ff1153efd6db6d0b0e3");
    assert_eq!(read(&mut records, &from_client, 1, &mut sent).unwrap(), data);
    assert!(records.peer_has_ended());

    records.seal(&data[..], &mut sent).unwrap();
    records.end(&mut sent);
    let from_server =
        hex("1703030043 2e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d
        90e6dffc602dcb501a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d
        1703030013 b58fd67166ebf599d24720cfbe7efa7a8864a9");
    assert_eq!(sent, from_server);
}

/// Offers `stream` in pieces, as a reactor would, with a move to another process after each.
fn read(
    records: &mut Records,
    stream: &[u8],
    piece_bytes: usize,
    sent: &mut Vec<u8>,
) -> Result<Vec<u8>, Fault> {
    let (mut held, mut plaintext) = (Vec::new(), Vec::new());
    for piece in stream.chunks(piece_bytes) {
        held.extend_from_slice(piece);
        let opened = records.open(&mut held, sent)?;
        plaintext.extend_from_slice(&held[..opened.plaintext]);
        held.drain(..opened.used);
        *records = moved(records);
    }
    Ok(plaintext)
}

fn moved(records: &Records) -> Records {
    let mut saved = Vec::new();
    records.save(&mut saved);
    assert_eq!(saved.len(), Records::SAVED_BYTES);
    Records::restore(&saved).unwrap()
}

/// A peer that seals whatever it is told to.
struct Forger {
    suite: Suite,
    key: Key,
    stream: Vec<u8>,
}

impl Forger {
    fn new(suite: Suite, secret: &[u8]) -> Self {
        Self { suite, key: Key::derive(suite, secret), stream: Vec::new() }
    }

    fn record(&mut self, kind: u8, content: &[u8]) -> &mut Self {
        let expanded = self.key.expand(self.suite);
        self.key.seal(self.suite, &expanded, kind, content, &mut self.stream);
        self
    }

    /// In TLS 1.3 a record's last byte is its kind, so a kind of zero is the last of the padding.
    fn padded(&mut self, kind: u8, content: &[u8], zeros: usize) -> &mut Self {
        let mut inner = [content, &[kind], &vec![0; zeros]].concat();
        let last = inner.pop().unwrap();
        self.record(last, &inner)
    }

    fn next_key(&mut self) -> &mut Self {
        self.key.update(self.suite);
        self
    }
}

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}
