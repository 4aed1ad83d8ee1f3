//! The bytes that one socket has yet to send.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// A queue of frames, each shared by reference with every other socket that is to get it.
///
/// A frame is whatever the caller wants never to be cut or interrupted.
#[derive(Default)]
pub(crate) struct Backlog {
    frames: VecDeque<Bytes>,
    /// Frames at the front that may be neither overtaken nor discarded: one that the kernel has
    /// been offered and so may have part of, and the urgent ones after it.
    pinned: usize,
    bytes: usize,
}

impl Backlog {
    pub(crate) fn push(&mut self, frame: Bytes) {
        self.bytes += frame.len();
        self.frames.push_back(frame);
    }

    /// Queues `frame` at the first boundary that is still free.
    pub(crate) fn push_urgent(&mut self, frame: Bytes) {
        self.bytes += frame.len();
        self.frames.insert(self.pinned, frame);
        self.pinned += 1;
    }

    /// Drops every frame that is not pinned.
    pub(crate) fn discard(&mut self) {
        self.bytes -= self.frames.drain(self.pinned..).map(|frame| frame.len()).sum::<usize>();
    }

    /// What one system call should be offered.
    pub(crate) fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        self.frames.iter().take(SLICES_MAX).map(|frame| IoSlice::new(frame))
    }

    /// Removes the bytes that the kernel took, and returns how many frames that completed.
    pub(crate) fn advance(&mut self, mut written: usize) -> usize {
        let before = self.frames.len();
        self.bytes -= written;
        while let Some(frame) = self.frames.pop_front_if(|frame| frame.len() <= written) {
            written -= frame.len();
        }
        let completed = before - self.frames.len();
        self.pinned = self.pinned.saturating_sub(completed);
        if let Some(frame) = self.frames.front_mut() {
            frame.advance(written);
            self.pinned = self.pinned.max(1);
        }
        completed
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The bytes that wait behind the frame being written.
    pub(crate) fn waiting_bytes(&self) -> usize {
        self.bytes - self.frames.front().map_or(0, Bytes::len)
    }

    pub(crate) fn frames(&self) -> usize {
        self.frames.len()
    }
}

/// Emptied backlogs, kept so that the usual write allocates nothing.
#[derive(Default)]
pub(crate) struct Spares {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    backlogs: Vec<Box<Backlog>>,
}

impl Spares {
    pub(crate) fn take(&mut self) -> Box<Backlog> {
        self.backlogs.pop().unwrap_or_default()
    }

    pub(crate) fn give(&mut self, emptied: Box<Backlog>) {
        if self.backlogs.len() < SPARES_MAX && emptied.frames.capacity() <= SPARE_FRAMES_MAX {
            self.backlogs.push(emptied);
        }
    }
}

/// Linux's `IOV_MAX`.
const SLICES_MAX: usize = 1024;
/// Together these two keep a poller's spares under 150 KB.
const SPARES_MAX: usize = 256;
const SPARE_FRAMES_MAX: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn text(backlog: &Backlog) -> String {
        backlog.slices().map(|slice| String::from_utf8_lossy(&slice).into_owned()).collect()
    }

    #[test]
    fn urgent_frames_wait_only_for_the_frame_under_way_and_outlive_a_discard() {
        let mut backlog = Backlog::default();
        for frame in ["aaa", "bbb", "ccc"] {
            backlog.push(frame.into());
        }
        assert_eq!(backlog.advance(4), 1);
        backlog.push_urgent("1".into());
        backlog.push_urgent("2".into());
        assert_eq!(text(&backlog), "bb12ccc");
        backlog.discard();
        assert_eq!((text(&backlog).as_str(), backlog.bytes()), ("bb12", 4));
    }
}
