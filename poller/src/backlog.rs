//! The bytes that one socket has yet to send.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use bytes::{Buf, Bytes};

use crate::arena::Arena;

/// A queue of frames, each shared by reference with every other socket that is to get it.
///
/// A frame is whatever the caller wants never to be cut or interrupted.
#[derive(Default)]
pub(crate) struct Backlog {
    pieces: VecDeque<Piece>,
    /// Pieces at the front that may be neither overtaken nor discarded: those of a frame that the
    /// kernel has been offered and so may have part of, and the urgent frames after it.
    pinned: usize,
    bytes: usize,
}

struct Piece {
    bytes: Bytes,
    starts_frame: bool,
}

impl Backlog {
    pub(crate) fn push_pieces(&mut self, pieces: impl IntoIterator<Item = Bytes>) {
        for (index, bytes) in pieces.into_iter().enumerate() {
            self.bytes += bytes.len();
            self.pieces.push_back(Piece { bytes, starts_frame: index == 0 });
        }
    }

    pub(crate) fn push(&mut self, frame: Bytes) {
        self.push_pieces([frame]);
    }

    /// Queues `frame` right behind the pinned pieces, ahead of all other frames.
    pub(crate) fn push_urgent(&mut self, frame: Bytes) {
        self.bytes += frame.len();
        self.pieces.insert(self.pinned, Piece { bytes: frame, starts_frame: true });
        self.pinned += 1;
    }

    /// Drops every frame that is not pinned.
    pub(crate) fn discard(&mut self) {
        self.bytes -=
            self.pieces.drain(self.pinned..).map(|piece| piece.bytes.len()).sum::<usize>();
    }

    /// What one system call should be offered.
    pub(crate) fn slices(&self) -> impl ExactSizeIterator<Item = IoSlice<'_>> {
        self.pieces.iter().take(SLICES_MAX).map(|piece| IoSlice::new(&piece.bytes))
    }

    /// Removes the bytes that the kernel took, and returns how many pieces that completed.
    pub(crate) fn advance(&mut self, mut written: usize) -> usize {
        let before = self.pieces.len();
        self.bytes -= written;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.bytes.len() <= written) {
            written -= piece.bytes.len();
        }
        let completed = before - self.pieces.len();
        if let Some(piece) = self.pieces.front_mut() {
            piece.bytes.advance(written);
        }
        self.pinned = self.pinned.saturating_sub(completed).max(self.first_frame().count());
        completed
    }

    /// Each piece, and whether it starts a frame. The frames that are pinned count as one.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (&Bytes, bool)> {
        let starts =
            |index, piece: &Piece| index == 0 || (index >= self.pinned && piece.starts_frame);
        self.pieces
            .iter()
            .enumerate()
            .map(move |(index, piece)| (&piece.bytes, starts(index, piece)))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn pieces(&self) -> usize {
        self.pieces.len()
    }

    /// The bytes that wait behind the frame being written. An urgent frame is tiny, is nobody
    /// else's and is never discarded, so it counts with what it costs to hold.
    pub(crate) fn waiting_bytes(&self) -> usize {
        let first = || self.first_frame().map(|piece| piece.bytes.len());
        let urgent = self.pinned.saturating_sub(first().count());
        self.bytes - first().sum::<usize>() + urgent * PIECE_BYTES
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    fn first_frame(&self) -> impl Iterator<Item = &Piece> {
        let mut pieces = self.pieces.iter();
        pieces.next().into_iter().chain(pieces.take_while(|piece| !piece.starts_frame))
    }
}

/// The backlogs of all sockets. A socket holds only a [`BacklogId`], which is smaller than a
/// pointer.
#[derive(Default)]
pub(crate) struct Backlogs {
    open: Arena<Backlog, 256>,
    /// Emptied ones, kept so that the usual write allocates nothing.
    spares: Vec<Backlog>,
}

/// An index plus one, in three bytes. Zero is no backlog.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct BacklogId([u8; 3]);

impl Backlogs {
    pub(crate) fn get(&self, id: BacklogId) -> Option<&Backlog> {
        self.open.get(id.index()?)
    }

    pub(crate) fn get_or_open(&mut self, id: &mut BacklogId) -> &mut Backlog {
        let index = id.index().unwrap_or_else(|| {
            let index = self.open.insert(self.spares.pop().unwrap_or_default());
            let [low, middle, high, 0] = (index + 1).to_le_bytes() else {
                panic!("fewer than 16 million of a poller's sockets have bytes unsent");
            };
            *id = BacklogId([low, middle, high]);
            index
        });
        &mut self.open[index]
    }

    /// Returns how many bytes and pieces were still in it.
    pub(crate) fn close(&mut self, id: &mut BacklogId) -> (usize, usize) {
        let Some(backlog) = mem::take(id).index().and_then(|index| self.open.remove(index)) else {
            return (0, 0);
        };
        if self.open.is_empty() && self.open.end() as usize > 4 * SPARES_MAX {
            self.open = Arena::default();
        }
        let left = (backlog.bytes, backlog.pieces());
        let is_small = backlog.pieces.capacity() <= SPARE_PIECES_MAX;
        if backlog.is_empty() && is_small && self.spares.len() < SPARES_MAX {
            self.spares.push(backlog);
        }
        left
    }
}

impl BacklogId {
    fn index(self) -> Option<u32> {
        let [low, middle, high] = self.0;
        u32::from_le_bytes([low, middle, high, 0]).checked_sub(1)
    }
}

/// What a piece costs beyond its bytes: its place in a queue that doubles, and its allocation.
pub(crate) const PIECE_BYTES: usize = 128;
/// Linux's `IOV_MAX`.
const SLICES_MAX: usize = 1024;
/// Together these two keep a poller's spares under 200 KB.
const SPARES_MAX: usize = 256;
const SPARE_PIECES_MAX: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn text(backlog: &Backlog) -> String {
        backlog.slices().map(|slice| String::from_utf8_lossy(&slice).into_owned()).collect()
    }

    #[test]
    fn urgent_frames_wait_only_for_the_frame_under_way_and_outlive_a_discard() {
        let mut backlog = Backlog::default();
        backlog.push("aaa".into());
        backlog.push_pieces(["bb".into(), "b".into()]);
        backlog.push("ccc".into());
        assert_eq!(backlog.advance(4), 1);
        backlog.push_urgent("1".into());
        backlog.push_urgent("2".into());
        assert_eq!(text(&backlog), "bb12ccc");
        backlog.discard();
        assert_eq!((text(&backlog).as_str(), backlog.bytes()), ("bb12", 4));
    }
}
