//! A request's body has the same bytes and the same end however it is cut, and keeps to its limit.
//!
//! The input is a byte each for the limit and the size of a piece, then the request.

#![no_main]

use doorbell_wire::http::body::{Body, BodyError};
use ws_codec::Request;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[limit, piece, ref stream @ ..] = input else { return };
    let Ok(Some(request)) = Request::parse(stream) else { return };
    let (limit, rest) = (usize::from(limit).pow(2), &stream[request.head_len()..]);

    let whole = read(&request, rest, usize::MAX, limit);
    assert_eq!(whole, read(&request, rest, usize::from(piece) + 1, limit));
});

#[derive(Debug, PartialEq)]
struct Outcome {
    complete: bool,
    used: usize,
    bytes: Vec<u8>,
}

/// Offers what was left of each piece again with the next, as the reactor does.
fn read(
    request: &Request,
    stream: &[u8],
    piece_bytes: usize,
    limit: usize,
) -> Result<Outcome, BodyError> {
    let mut body = Body::of(request, limit)?;
    let (mut used, mut received) = (0, 0);
    for piece in stream.chunks(piece_bytes) {
        received += piece.len();
        used += body.feed(&stream[used..received])?;
        assert!(body.held_bytes() <= 2 * used + 8, "memory follows what arrives");
    }
    let outcome = Outcome { complete: body.is_complete(), used, bytes: body.into_bytes() };
    assert!(outcome.bytes.len() <= limit);
    Ok(outcome)
}
