//! Unsent frames on their way to another process. What many sockets share is sent once, and is
//! shared there too.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bytes::Bytes;
use doorbell_wire::schema::handover::Piece;

/// The giver's side. A payload is known by where it ends, since a piece that is half sent is the
/// tail of what other sockets have whole.
#[derive(Default)]
pub struct Payloads {
    by_end: HashMap<usize, Payload>,
    numbered: u32,
}

struct Payload {
    longest: Bytes,
    /// It has one once it has been put in a batch.
    number: Option<u32>,
}

impl Payloads {
    /// Every piece must be shown here before any is saved.
    pub fn note(&mut self, piece: &Bytes) {
        let new = || Payload { longest: Bytes::new(), number: None };
        let payload = self.by_end.entry(end(piece)).or_insert_with(new);
        if piece.len() > payload.longest.len() {
            payload.longest = piece.clone();
        }
    }

    /// Adds the piece's payload to `new`, unless it has been sent.
    pub fn save(&mut self, piece: &Bytes, starts_frame: bool, new: &mut Vec<Bytes>) -> Piece {
        let Payload { longest, number } = self.by_end.get_mut(&end(piece)).expect("it was noted");
        let payload = *number.get_or_insert_with(|| {
            new.push(longest.clone());
            self.numbered += 1;
            self.numbered - 1
        });
        Piece { payload, start: (longest.len() - piece.len()) as u64, starts_frame }
    }
}

/// The taker's side, given all the payloads that have come so far.
pub fn frames(pieces: &[Piece], payloads: &[Bytes]) -> Result<Vec<Vec<Bytes>>> {
    let bytes = |piece: &Piece| {
        let payload = payloads.get(piece.payload as usize)?;
        Some(payload.slice_ref(payload.get(usize::try_from(piece.start).ok()?..)?))
    };
    let frames = pieces.chunk_by(|_, next| !next.starts_frame);
    let frames = frames.map(|frame| frame.iter().map(bytes).collect()).collect::<Option<_>>();
    frames.context("an unsent frame names a payload that has not come")
}

fn end(piece: &[u8]) -> usize {
    piece.as_ptr_range().end.addr()
}
