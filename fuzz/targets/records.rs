//! TLS records give the same plaintext and the same fault however they are cut, and whenever the
//! connection moves to another process.
//!
//! The input is a byte each for the suite and the size of a piece, and then steps. A step is a byte
//! for the record's kind, one for its length, and the content. They are sealed here, since a fuzzer
//! cannot forge a tag.

#![no_main]

#[expect(unused_imports, reason = "ciphers come from the table of suites")]
#[path = "../../gateway/src/net/tls/records/mod.rs"]
mod records;

use records::{APPLICATION_DATA, Fault, Key, Records, Suite};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[suite, piece, ref steps @ ..] = input else { return };
    let suite = Suite::ALL[usize::from(suite) % Suite::ALL.len()];
    let (stream, only_data) = seal(suite, steps);

    let whole = open(suite, &stream, usize::MAX);
    assert_eq!(whole, open(suite, &stream, usize::from(piece) + 1));
    if let Some(data) = only_data {
        assert_eq!(whole, Ok((data, false)));
    }
});

/// Returns the stream, and its data if there is nothing else in it.
fn seal(suite: Suite, mut steps: &[u8]) -> (Vec<u8>, Option<Vec<u8>>) {
    let (mut key, mut stream, mut data) = (Key::derive(suite, &[1; 48]), vec![], Some(vec![]));
    // More could pass the limit on alerts and key updates in one read, and so depend on the cuts.
    for _ in 0..32 {
        let Some((&[kind, length], rest)) = steps.split_first_chunk() else { break };
        let content;
        (content, steps) = rest.split_at(rest.len().min(length.into()));
        match kind {
            RAW => stream.extend_from_slice(content),
            NEXT_KEY => key.update(suite),
            _ => key.seal(suite, &key.expand(suite), kind, content, &mut stream),
        }
        data = data.filter(|_| kind == APPLICATION_DATA).map(|data| [&data, content].concat());
    }
    (stream, data)
}

/// Returns the plaintext, and whether the peer has ended.
fn open(suite: Suite, stream: &[u8], piece_bytes: usize) -> Result<(Vec<u8>, bool), Fault> {
    let mut records =
        Records::new(suite, Key::derive(suite, &[2; 48]), Key::derive(suite, &[1; 48]));
    let (mut held, mut plaintext, mut sent) = (Vec::new(), Vec::new(), Vec::new());
    for piece in stream.chunks(piece_bytes) {
        held.extend_from_slice(piece);
        let opened = records.open(&mut held, &mut sent)?;
        plaintext.extend_from_slice(&held[..opened.plaintext]);
        held.drain(..opened.used);
        assert!(sent.is_empty(), "only a fault is answered at once");
        let mut saved = Vec::with_capacity(Records::SAVED_BYTES);
        records.save(&mut saved);
        records = Records::restore(&saved).unwrap();
    }
    records.seal(&plaintext[..], &mut sent).unwrap();
    assert!(!records.has_ended() && sent.len() >= plaintext.len());
    records.end(&mut sent);
    Ok((plaintext, records.peer_has_ended()))
}

/// Kinds of step that are no record.
const RAW: u8 = 255;
const NEXT_KEY: u8 = 254;
