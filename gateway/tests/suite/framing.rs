//! Frames, however they are cut up or piled together.

use crate::support::raw::{BINARY, CONTINUATION, FIN, PING, TEXT, frame, frame_header};
use crate::support::*;

#[test]
fn frame_split_anywhere_decodes_the_same() {
    let gateway = Gateway::start();
    let mut client = Raw::sign_in(&gateway, "ann");
    for length in (0..=130).chain([65_535, 65_536]) {
        // A ping is echoed, but holds at most 125 bytes. A longer payload is a padded renewal.
        let is_ping = length <= 125;
        let payload = if is_ping { (0..length as u8).collect() } else { renewal(length) };
        let whole = frame(FIN | if is_ping { PING } else { TEXT }, &payload);

        let cuts = (1..=15).chain([17, 63, 127, 32_771, whole.len() - 1]);
        for (head, tail) in cuts.filter(|&cut| cut < whole.len()).map(|cut| whole.split_at(cut)) {
            // The pong proves that the gateway has read the head before the tail is sent.
            client.send([&frame(FIN | PING, "sync"), head].concat()).expect_pong("sync");
            client.send(tail);
            if is_ping {
                client.expect_pong(&payload);
            } else {
                client.expect("refresh");
            }
        }
    }
}

#[test]
fn ping_between_fragments_cut_inside_a_character_is_answered() {
    let gateway = Gateway::start();
    let message = json!({"name": "почта", "token": token::of("ann")}).to_string();
    let (head, tail) = message.as_bytes().split_at(message.find('ч').unwrap() + 1);

    let mut client = Raw::sign_in(&gateway, "ann");
    client.send(frame(TEXT, head)).send(frame(FIN | PING, "between")).expect_pong("between");
    client.send(frame(FIN | CONTINUATION, tail)).expect("refresh");
    client.send(frame(FIN | PING, "after")).expect_pong("after");
}

#[test]
fn size_limit_counts_all_fragments() {
    let gateway = Gateway::with(json!({"uni_websocket.message_size_limit": 1000}));
    let in_two = |message: Vec<u8>| {
        [frame(TEXT, &message[..500]), frame(FIN | CONTINUATION, &message[500..])].concat()
    };
    let mut client = Raw::sign_in(&gateway, "ann");
    client.send(in_two(renewal(1000))).expect("refresh");
    assert_eq!(client.send(in_two(renewal(1001))).close_code(), Some(1009));
}

#[test]
fn bad_frame_closes_its_own_connection_only() {
    let gateway = Gateway::start();
    let mut bystander = gateway.connect("ann");
    for (case, bytes, code) in [
        ("data inside a message", [frame(TEXT, "a"), frame(FIN | TEXT, "b")].concat(), 1002),
        ("continuation of nothing", frame(FIN | CONTINUATION, "a"), 1002),
        ("unmasked", vec![FIN | TEXT, 1, b'a'], 1002),
        ("compressed", frame(FIN | 0x40 | TEXT, "a"), 1002),
        ("reserved opcode", frame(FIN | 0x3, ""), 1002),
        ("fragmented ping", frame(PING, ""), 1002),
        ("long ping", frame(FIN | PING, [0; 126]), 1002),
        ("not UTF-8", frame(FIN | TEXT, [0xC3, 0x28]), 1007),
        ("a terabyte announced", frame_header(FIN | TEXT, 1 << 40), 1009),
        ("binary", frame(FIN | BINARY, [0xFF]), 3501),
    ] {
        assert_eq!(Raw::sign_in(&gateway, "ann").send(bytes).close_code(), Some(code), "{case}");
    }
    gateway.assert_reaches("#ann", &mut bystander);
}

#[test]
fn thousand_frames_in_one_write_are_all_handled() {
    let gateway = Gateway::start();
    let mut client = Raw::sign_in(&gateway, "ann");

    let numbers = || (0..1000).map(|number| format!("{number:0100}"));
    client.send(numbers().flat_map(|number| frame(FIN | PING, number)).collect::<Vec<_>>());
    numbers().for_each(|number| client.expect_pong(number));

    client.send(frame(FIN | TEXT, renewal(200)).repeat(1000));
    for _ in 0..1000 {
        client.expect("refresh");
    }
}

/// A message of exactly `length` bytes that renews ann's connection.
fn renewal(length: usize) -> Vec<u8> {
    let message = json!({"token": token::with(json!({"sub": "ann"}))}).to_string();
    [" ".repeat(length - message.len()), message].concat().into_bytes()
}
