//! Feeding a decoder in pieces.

use ws_codec::{Decoder, Event, ProtocolError, Rules};

/// The events of a stream, and the error that ended it if one did.
pub type Outcome = (Vec<Event<'static>>, Option<ProtocolError>);

/// Decodes `pieces` as successive reads. A stream without an error must leave the decoder idle.
pub fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, rules: &Rules) -> Outcome {
    let mut decoder = Decoder::default();
    let mut events = Vec::new();
    for piece in pieces {
        let mut piece = piece.to_vec();
        let mut input = &mut piece[..];
        while let Some(result) = decoder.decode(&mut input, rules).transpose() {
            match result {
                Ok(event) => events.push(owned(event)),
                Err(error) => {
                    assert_eq!(decoder.buffered_bytes(), 0, "a failed decoder holds nothing");
                    return (events, Some(error));
                }
            }
        }
        assert!(input.is_empty(), "None means that the input is used up");
    }
    assert!(decoder.is_idle(), "the stream ended inside a message");
    (events, None)
}

/// Decodes `wire` whole, a byte at a time and cut in two at every offset, all to the same end.
pub fn decode_every_way(wire: &[u8], rules: &Rules) -> Outcome {
    let whole = decode([wire], rules);
    assert_eq!(decode(wire.chunks(1), rules), whole, "a byte at a time");
    for cut in 1..wire.len() {
        assert_eq!(decode([&wire[..cut], &wire[cut..]], rules), whole, "cut at {cut}");
        assert_eq!(decode_by_two(wire, cut, rules), whole, "handed over at {cut}");
    }
    whole
}

/// One decoder takes the bytes before `cut`, and another goes on from what that left unfinished.
fn decode_by_two(wire: &[u8], cut: usize, rules: &Rules) -> Outcome {
    let (mut first, mut events) = (Decoder::default(), Vec::new());
    let mut input = &mut wire[..cut].to_vec()[..];
    while let Some(result) = first.decode(&mut input, rules).transpose() {
        match result {
            Ok(event) => events.push(owned(event)),
            Err(error) => return (events, Some(error)),
        }
    }
    let (rest, error) = decode([&first.unfinished(rules)[..], &wire[cut..]], rules);
    ([events, rest].concat(), error)
}

fn owned(event: Event<'_>) -> Event<'static> {
    match event {
        Event::Text(text) => Event::Text(text.into_owned().into()),
        Event::Binary(bytes) => Event::Binary(bytes.into_owned().into()),
        Event::Ping(bytes) => Event::Ping(bytes.into_owned().into()),
        Event::Pong(bytes) => Event::Pong(bytes.into_owned().into()),
        Event::Close(status) => {
            Event::Close(status.map(|(code, reason)| (code, reason.into_owned().into())))
        }
    }
}
