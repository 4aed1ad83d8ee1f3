//! A stream of frames gives the same events and the same error, however it is cut.
//!
//! The input is a byte each for the role, the message limit and the size of a piece, then the stream.

#![no_main]

use std::borrow::Cow;

use ws_codec::{Decoder, Event, ProtocolError, Role, Rules};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[role, limit, piece, ref stream @ ..] = input else { return };
    let role = if role % 2 == 0 { Role::Server } else { Role::Client };
    let limit = usize::from(limit).pow(2);

    let whole = decode(stream, usize::MAX, role, limit);
    assert_eq!(whole, decode(stream, usize::from(piece) + 1, role, limit));
});

/// The events, then the error or whether the stream ended between messages.
type Outcome = (Vec<Event<'static>>, Result<bool, ProtocolError>);

fn decode(stream: &[u8], piece_bytes: usize, role: Role, limit: usize) -> Outcome {
    let (mut decoder, rules) = (Decoder::default(), Rules::new(role, limit));
    let (mut events, mut received) = (Vec::new(), 0);
    for mut piece in stream.to_vec().chunks_mut(piece_bytes) {
        received += piece.len();
        loop {
            match decoder.decode(&mut piece, &rules) {
                Ok(Some(event)) => events.push(checked(event, limit)),
                Ok(None) => break,
                Err(error) => return (events, Err(error)),
            }
        }
        assert!(piece.is_empty(), "input was left unread");
        assert!(decoder.buffered_bytes() <= 2 * received.min(limit) + FIXED_BYTES_MAX);
    }
    (events, Ok(decoder.is_idle()))
}

/// Checks an event's size and text, and frees it from the input.
fn checked(event: Event, limit: usize) -> Event<'static> {
    let bytes = |bytes: &[u8], max| {
        assert!(bytes.len() <= max);
        bytes.to_vec()
    };
    let text = |text: &str, max| Cow::from(String::from_utf8(bytes(text.as_bytes(), max)).unwrap());
    match event {
        Event::Text(message) => Event::Text(text(&message, limit)),
        Event::Binary(message) => Event::Binary(bytes(&message, limit).into()),
        Event::Ping(payload) => Event::Ping(bytes(&payload, 125).into()),
        Event::Pong(payload) => Event::Pong(bytes(&payload, 125).into()),
        Event::Close(status) => Event::Close(status.map(|(code, why)| (code, text(&why, 123)))),
    }
}

/// The decoder's own state, and a control frame's buffer.
const FIXED_BYTES_MAX: usize = 512;
