//! A message of the handover is refused or read, and then reads the same when it is passed on. Its
//! unsent frames lie within its payloads, and keys that restore can be used.

#![no_main]

#[expect(dead_code, reason = "only the taker's side is tried")]
#[path = "../../gateway/src/net/reactor/payloads.rs"]
mod payloads;
#[expect(dead_code, unused_imports, reason = "only restoring is tried")]
#[path = "../../gateway/src/net/tls/records/mod.rs"]
mod records;

use doorbell_wire::schema::handover::{HandoverMessage, handover_message::Body};
use prost::Message;
use records::Records;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(mut records) = input.get(..Records::SAVED_BYTES).and_then(Records::restore) {
        let mut sent = Vec::new();
        let _ = records.open(&mut input[Records::SAVED_BYTES..].to_vec(), &mut sent);
        let _ = records.seal(input, &mut sent);
        records.end(&mut sent);
    }

    let Ok(message) = HandoverMessage::decode(input) else { return };
    assert!(HandoverMessage::decode(&message.encode_to_vec()[..]).unwrap() == message);
    let Some(Body::Connections(batch)) = message.body else { return };
    let payloads = batch.payloads;
    for socket in batch.sockets {
        let Ok(frames) = payloads::frames(&socket.unsent, &payloads) else { continue };
        assert_eq!(frames.concat().len(), socket.unsent.len());
        for (bytes, piece) in frames.concat().iter().zip(&socket.unsent) {
            assert_eq!(*bytes, payloads[piece.payload as usize][piece.start as usize..]);
        }
    }
});
