//! Framing, against bytes written out by hand. Every stream is also tried in pieces.

mod common;

use common::{Outcome, decode, decode_every_way};
use ws_codec::{
    Decoder, Event, HEADER_BYTES_MAX, Opcode, ProtocolError, Role, Rules, write_close, write_frame,
};

#[test]
fn the_examples_of_the_rfc_are_read_and_written() {
    let masked = b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58";
    let hello = (vec![Event::Text("Hello".into())], None);
    assert_eq!(decode_every_way(masked, &SERVER), hello);
    assert_eq!(read(b"\x81\x05Hello"), hello);
    assert_eq!(read(b"\x01\x03Hel\x80\x02lo"), hello);

    let mut wire = Vec::new();
    write_frame(Opcode::Text, b"Hello", Some([0x37, 0xfa, 0x21, 0x3d]), &mut wire);
    assert_eq!(wire, masked);
}

#[test]
fn every_form_of_length_survives_a_cut_in_its_header_or_payload() {
    for length in (0..=130).chain([65_535, 65_536]) {
        let payload: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        for (rules, mask) in [(SERVER, Some([1, 2, 3, 4])), (CLIENT, None)] {
            let mut wire = Vec::new();
            write_frame(Opcode::Binary, &payload, mask, &mut wire);
            let expected = (vec![Event::Binary(payload.clone().into())], None);
            let cuts = (0..=HEADER_BYTES_MAX + 9).chain([77, 4099, wire.len() - 1]);
            for pieces in cuts.filter_map(|cut| wire.split_at_checked(cut)) {
                let outcome = decode([pieces.0, pieces.1], &rules);
                assert!(outcome == expected, "{length} bytes cut at {}", pieces.0.len());
            }
        }
    }
}

#[test]
fn a_ping_may_come_between_the_halves_of_a_character() {
    let events = vec![Event::Ping(b"p".into()), Event::Text("a€b".into())];
    assert_eq!(read(b"\x01\x03a\xe2\x82\x89\x01p\x00\x00\x80\x02\xacb"), (events, None));
}

#[test]
fn the_size_limit_counts_all_fragments_and_no_control_frame() {
    let rules = Rules::new(Role::Client, 4);
    let events = vec![Event::Ping(b"12345".into()), Event::Text("abcd".into())];
    assert_eq!(decode_every_way(b"\x01\x02ab\x89\x0512345\x80\x02cd", &rules), (events, None));
    // Each of these ends with the header that goes over the limit.
    for wire in
        [&b"\x81\x05"[..], b"\x01\x02ab\x80\x03", b"\x82\x7f\x7f\xff\xff\xff\xff\xff\xff\xff"]
    {
        assert_eq!(decode_every_way(wire, &rules), (vec![], Some(ProtocolError::MessageTooLong)));
    }
    assert_eq!(ProtocolError::MessageTooLong.close_code(), 1009);
}

#[test]
fn each_framing_violation_is_named_and_closes_with_1002() {
    for (wire, error) in [
        (&b"\xc1\x00"[..], ProtocolError::ReservedBits),
        (b"\xa1\x00", ProtocolError::ReservedBits),
        (b"\x91\x00", ProtocolError::ReservedBits),
        (b"\x83\x00", ProtocolError::ReservedOpcode),
        (b"\x8b\x00", ProtocolError::ReservedOpcode),
        (b"\x81\x80", ProtocolError::MaskedFrame),
        (b"\x82\x7e\x00\x7d", ProtocolError::MalformedLength),
        (b"\x82\x7f\0\0\0\0\0\0\xff\xff", ProtocolError::MalformedLength),
        (b"\x82\x7f\x80\0\0\0\0\0\0\0", ProtocolError::MalformedLength),
        (b"\x09\x00", ProtocolError::FragmentedControl),
        (b"\x89\x7e", ProtocolError::ControlTooLong),
        (b"\x80\x00", ProtocolError::UnexpectedContinuation),
        (b"\x01\x01a\x81\x01b", ProtocolError::UnfinishedMessage),
        (b"\x01\x00\x02\x00", ProtocolError::UnfinishedMessage),
        (b"\x88\x01\x03", ProtocolError::TruncatedClose),
        (b"\x88\x02\x03\xed", ProtocolError::InvalidCloseCode),
    ] {
        assert_eq!(read(wire), (vec![], Some(error)), "{wire:x?}");
        assert_eq!(error.close_code(), 1002);
    }
    assert_eq!(decode_every_way(b"\x81\x00", &SERVER).1, Some(ProtocolError::UnmaskedFrame));
}

#[test]
fn bad_utf8_fails_at_its_first_wrong_byte() {
    for wire in [
        &b"\x81\x64ok\xff"[..],      // The frame has 97 bytes to go.
        b"\x81\x64\xf4\x90",         // Nothing that starts so is below U+110000.
        b"\x01\x01\xed\x00\x01\xa0", // A surrogate, across two fragments of an unfinished text.
        b"\x81\x02\xe2\x82",         // The message ends inside a character.
        b"\x88\x03\x03\xe8\xff",     // In a close reason.
    ] {
        assert_eq!(read(wire), (vec![], Some(ProtocolError::InvalidUtf8)), "{wire:x?}");
    }
    assert_eq!(ProtocolError::InvalidUtf8.close_code(), 1007);
}

#[test]
fn only_codes_that_may_be_sent_are_accepted() {
    for code in [1000, 1003, 1007, 1014, 3000, 4999] {
        let event = Event::Close(Some((code, "bye".into())));
        assert_eq!(read(&close(Some((code, "bye")))), (vec![event], None));
    }
    for code in [0, 999, 1004, 1005, 1006, 1015, 2999, 5000, 65_535] {
        assert_eq!(read(&close(Some((code, "")))).1, Some(ProtocolError::InvalidCloseCode));
    }
}

#[test]
fn an_empty_close_has_no_code_in_either_direction() {
    assert_eq!(close(None), b"\x88\x00");
    assert_eq!(read(b"\x88\x00"), (vec![Event::Close(None)], None));
}

#[test]
fn a_long_close_reason_is_cut_on_a_character_boundary() {
    for (character, kept) in [("a", 123), ("я", 61), ("€", 41), ("🔔", 30)] {
        let event = Event::Close(Some((3503, character.repeat(kept).into())));
        assert_eq!(read(&close(Some((3503, &character.repeat(200))))), (vec![event], None));
    }
}

#[test]
fn memory_follows_the_bytes_received_and_not_the_length_declared() {
    let mut decoder = Decoder::default();
    let mut header = *b"\x82\x7f\0\0\0\0\0\x10\0\0";
    assert_eq!(decoder.decode(&mut &mut header[..], &CLIENT), Ok(None));
    assert!((1..256).contains(&decoder.buffered_bytes()));
    for kibibytes in 1..1024 {
        assert_eq!(decoder.decode(&mut &mut [0; 1024][..], &CLIENT), Ok(None));
        assert!((kibibytes * 1024..kibibytes * 2048 + 256).contains(&decoder.buffered_bytes()));
    }
    assert!(decoder.decode(&mut &mut [0; 1024][..], &CLIENT).unwrap().is_some());
    assert_eq!(decoder.buffered_bytes(), 0);
}

/// Reads as a client, whose input is not masked and so is legible here.
fn read(wire: &[u8]) -> Outcome {
    decode_every_way(wire, &CLIENT)
}

fn close(status: Option<(u16, &str)>) -> Vec<u8> {
    let mut wire = Vec::new();
    write_close(status, None, &mut wire);
    wire
}

const SERVER: Rules = Rules::new(Role::Server, 1 << 20);
const CLIENT: Rules = Rules::new(Role::Client, 1 << 20);
