//! A note of the handover is refused or read, and then reads the same when it is passed on. Its
//! unsent frames lie within its payloads, and keys that restore can be used.

#![no_main]

#[expect(dead_code, reason = "only the taker's side is tried")]
#[path = "../../gateway/src/reactor/payloads.rs"]
mod payloads;
#[expect(dead_code, unused_imports, reason = "only the handover is tried")]
#[path = "../../gateway/src/protocol/mod.rs"]
mod protocol;
#[expect(dead_code, unused_imports, reason = "only restoring is tried")]
#[path = "../../gateway/src/tls/records/mod.rs"]
mod records;

use bytes::Bytes;
use prost::Message;
use protocol::handover::{Envelope, Note};
use records::Records;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(mut records) = input.get(..Records::SAVED_BYTES).and_then(Records::restore) {
        let mut sent = Vec::new();
        let _ = records.open(&mut input[Records::SAVED_BYTES..].to_vec(), &mut sent);
        let _ = records.seal(input, &mut sent);
        records.end(&mut sent);
    }

    let Ok(envelope) = Envelope::decode(input) else { return };
    assert!(Envelope::decode(&envelope.encode_to_vec()[..]).unwrap() == envelope);
    let Some(Note::Parcel(parcel)) = envelope.note else { return };
    let payloads: Vec<Bytes> = parcel.payloads.into_iter().map(Bytes::from).collect();
    for socket in parcel.sockets {
        let Ok(frames) = payloads::frames(&socket.unsent, &payloads) else { continue };
        assert_eq!(frames.concat().len(), socket.unsent.len());
        for (bytes, piece) in frames.concat().iter().zip(&socket.unsent) {
            assert_eq!(*bytes, payloads[piece.payload as usize][piece.start as usize..]);
        }
    }
});
