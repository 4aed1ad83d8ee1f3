//! permessage-deflate: its negotiation, the examples of RFC 7692, and the limits.

mod common;

use allocation_counter::measure;
use common::{Outcome, decode, decode_every_way};
use ws_codec::{
    ClientHandshake, Event, Opcode, ProtocolError, Request, Role, Rules, negotiate_deflate,
    write_deflated_frame, write_frame,
};

#[test]
fn the_first_usable_offer_is_accepted_without_context() {
    let plain = "permessage-deflate; server_no_context_takeover; client_no_context_takeover";
    for offers in [
        &["permessage-deflate"][..],
        &["permessage-deflate; client_max_window_bits"],
        &["permessage-deflate;client_max_window_bits = \"9\" ;server_no_context_takeover"],
        &["permessage-deflate; server_max_window_bits=10, permessage-deflate"],
        &["x-webkit-deflate-frame", "permessage-deflate; client_no_context_takeover"],
    ] {
        assert_eq!(negotiate(offers), Some(plain), "{offers:?}");
    }
    assert_eq!(
        negotiate(&["permessage-deflate; server_max_window_bits=15, permessage-deflate"]),
        Some(&*format!("{plain}; server_max_window_bits=15"))
    );
}

#[test]
fn limiting_and_malformed_offers_are_declined() {
    assert_eq!(negotiate(&[]), None);
    for offer in [
        "x-webkit-deflate-frame",
        "permessage-deflate; server_max_window_bits=14",
        "permessage-deflate; server_max_window_bits",
        "permessage-deflate; client_max_window_bits=16",
        "permessage-deflate; client_max_window_bits=09",
        "permessage-deflate; client_max_window_bits; client_max_window_bits=9",
        "permessage-deflate; server_no_context_takeover=1",
        "permessage-deflate; unknown",
    ] {
        assert_eq!(negotiate(&[offer]), None, "{offer}");
    }
}

#[test]
fn every_form_of_hello_in_the_rfc_is_inflated() {
    for wire in [
        HELLO,
        b"\x41\x03\xf2\x48\xcd\x80\x04\xc9\xc9\x07\x00",
        b"\xc1\x0b\x00\x05\x00\xfa\xffHello\x00",
        b"\xc1\x08\xf3\x48\xcd\xc9\xc9\x07\x00\x00",
        b"\xc1\x0d\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00",
    ] {
        assert_eq!(decode_every_way(wire, &RULES), (vec![hello()], None), "{wire:x?}");
    }
}

#[test]
fn blocks_after_a_final_one_belong_to_the_message() {
    let wire = b"\xc1\x0e\xf3\x48\xcd\xc9\xc9\x07\x00\xf2\x48\xcd\xc9\xc9\x07\x00";
    assert_eq!(decode_every_way(wire, &RULES), (vec![Event::Text("HelloHello".into())], None));
}

#[test]
fn a_server_inflates_masked_fragments_around_a_ping() {
    let mut wire = Vec::new();
    write_frame(Opcode::Text, &HELLO[2..5], Some([1, 2, 3, 4]), &mut wire);
    wire[0] = 0x41;
    write_frame(Opcode::Ping, b"ping", Some([5, 6, 7, 8]), &mut wire);
    write_frame(Opcode::Continuation, &HELLO[5..], Some([9, 8, 7, 6]), &mut wire);
    let outcome = decode_every_way(&wire, &Rules::new(Role::Server, 7).with_deflate(5));
    assert_eq!(outcome, (vec![Event::Ping(b"ping".into()), hello()], None));
}

#[test]
fn deflated_and_plain_frames_of_any_length_and_level_mix() {
    let mut random = fastrand::Rng::with_seed(7692);
    for level in [0, 1, 6, 9] {
        let (mut wire, mut events) = (Vec::new(), Vec::new());
        for (length, byte_max) in [(0, 0), (0, 0), (1, 0), (1024, 3), (70_000, 3), (99_000, 255)] {
            let payload: Vec<u8> = (0..length).map(|_| random.u8(..=byte_max)).collect();
            write_deflated_frame(Opcode::Binary, &payload, level, &mut wire);
            write_frame(Opcode::Text, b"Hello", None, &mut wire);
            events.extend([Event::Binary(payload.into()), hello()]);
        }
        assert!(decode(wire.chunks(4000), &RULES) == (events, None), "level {level}");
    }
}

#[test]
fn no_context_passes_from_one_message_to_the_next() {
    assert_eq!([deflated(Opcode::Text, b"Hello"), deflated(Opcode::Text, b"Hello")], [HELLO; 2]);
    // The second message refers back to the first, which may have been another client's.
    let wire = [HELLO, b"\xc1\x05\xf2\x00\x11\x00\x00"].concat();
    let outcome = decode_every_way(&wire, &RULES);
    assert_eq!(outcome, (vec![hello()], Some(ProtocolError::InvalidDeflate)));
}

#[test]
fn rsv1_is_only_for_a_first_data_frame_after_negotiation() {
    let refused = failure(ProtocolError::ReservedBits);
    assert_eq!(decode_every_way(HELLO, &Rules::new(Role::Client, 100)), refused);
    for wire in [&b"\xc9\x00"[..], b"\x41\x01\xf2\xc0\x00", b"\xe1\x01\x00", b"\xd1\x01\x00"] {
        assert_eq!(decode_every_way(wire, &RULES), refused, "{wire:x?}");
    }
}

#[test]
fn corrupt_or_truncated_data_and_bad_text_are_1007() {
    for (wire, error) in [
        (&b"\xc2\x01\x07"[..], ProtocolError::InvalidDeflate),
        (b"\xc2\x07\x00\x40\x00\xbf\xffHe", ProtocolError::InvalidDeflate),
        (&deflated(Opcode::Text, b"\xff"), ProtocolError::InvalidUtf8),
    ] {
        assert_eq!(decode_every_way(wire, &RULES), failure(error), "{wire:x?}");
        assert_eq!(error.close_code(), 1007);
    }
}

#[test]
fn both_limits_hold_to_the_byte() {
    for (wire_max, inflated_max) in [(6, 5), (7, 4), (7, 0)] {
        let rules = Rules::new(Role::Client, wire_max).with_deflate(inflated_max);
        assert_eq!(decode_every_way(HELLO, &rules), failure(ProtocolError::MessageTooLong));
    }
}

#[test]
fn a_bomb_is_1009_and_costs_no_more_than_the_limit() {
    let bomb = deflated(Opcode::Binary, &vec![0; 4 << 20]);
    let rules = Rules::new(Role::Client, 8192).with_deflate(65_536);
    assert!(bomb.len() < 8192, "it is within the limit on the wire");
    // The thread's decompressor is made here, and is not counted below.
    assert_eq!(decode([HELLO], &rules), (vec![hello()], None));

    let allocations = measure(|| {
        let (events, error) = decode([&bomb[..]], &rules);
        assert_eq!((events.len(), error.map(|error| error.close_code())), (0, Some(1009)));
    });
    assert!(allocations.bytes_max < 3 * 65_536, "{allocations:?}");
    assert_eq!(decode([HELLO], &rules), (vec![hello()], None), "the next client is unharmed");
}

#[test]
fn nothing_is_held_between_messages() {
    let round_trip = |length| {
        let payload = vec![7; length];
        let outcome = decode(deflated(Opcode::Binary, &payload).chunks(9), &RULES);
        assert_eq!(outcome, (vec![Event::Binary(payload.into())], None));
    };
    round_trip(1);
    assert_eq!(measure(|| round_trip(100_000)).bytes_current, 0);
}

fn negotiate(offers: &[&str]) -> Option<&'static str> {
    let headers: Vec<_> = offers.iter().map(|&offer| ("Sec-WebSocket-Extensions", offer)).collect();
    let mut sent = Vec::new();
    ClientHandshake::new([7; 16]).write_request("a.example", "/", &headers, &mut sent);
    negotiate_deflate(&Request::parse(&sent).unwrap().unwrap())
}

fn deflated(opcode: Opcode, payload: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    write_deflated_frame(opcode, payload, 6, &mut wire);
    wire
}

fn hello() -> Event<'static> {
    Event::Text("Hello".into())
}

fn failure(error: ProtocolError) -> Outcome {
    (Vec::new(), Some(error))
}

const RULES: Rules = Rules::new(Role::Client, 1 << 20).with_deflate(1 << 20);
/// RFC 7692, section 7.2.3.1.
const HELLO: &[u8] = b"\xc1\x07\xf2\x48\xcd\xc9\xc9\x07\x00";
