//! What is queued for sockets, and how it leaves: all in one batch, at the end of a turn.

use std::io::{self, ErrorKind};
use std::mem;

use bytes::Bytes;

use super::{Flags, Poller};
use crate::backlog::Backlog;
use crate::network::{Network, Write};
use crate::slots::SocketId;

impl<N: Network, T> Poller<N, T> {
    /// Queues a frame for the next flush. Nothing is ever written inside a frame.
    pub fn send(&mut self, id: SocketId, frame: Bytes) {
        self.edit_backlog(id, |backlog, _| backlog.push(frame));
    }

    /// Queues one frame that is made of several pieces, some of which may be shared.
    pub fn send_pieces(&mut self, id: SocketId, pieces: impl IntoIterator<Item = Bytes>) {
        self.edit_backlog(id, |backlog, _| backlog.push_pieces(pieces));
    }

    /// Queues a frame ahead of those that the peer has been too slow to take.
    pub fn send_urgent(&mut self, id: SocketId, frame: Bytes) {
        self.edit_backlog(id, |backlog, blocked| match blocked {
            true => backlog.push_urgent(frame),
            false => backlog.push(frame),
        });
    }

    /// Drops the frames that the peer has been too slow to take, except for urgent ones and the one
    /// under way. So the peer gets the earlier frames whole and in order.
    pub fn discard_unsent(&mut self, id: SocketId) {
        if self.is_blocked(id) {
            self.edit_backlog(id, |backlog, _| backlog.discard());
        }
    }

    /// Ends our direction of the stream once everything queued is sent. Reading goes on.
    pub fn finish(&mut self, id: SocketId) {
        let Some(entry) = self.slots.get_mut(id) else { return };
        entry.flags.set(Flags::FINISHING, true);
        if self.backlogs.get(entry.backlog).is_none() {
            self.network.shutdown(&entry.socket, id);
        }
    }

    /// Submits all that is queued, one write per socket, and appends what needs the caller's
    /// attention to `outcomes`. A write that the kernel takes whole needs none.
    pub fn flush(&mut self, outcomes: &mut Vec<(SocketId, Flushed)>) {
        if self.unflushed.is_empty() {
            return;
        }
        let mut ids = mem::take(&mut self.unflushed);
        ids.retain(|&id| {
            let Some(entry) = self.slots.get_mut(id) else { return false };
            entry.flags.set(Flags::IN_UNFLUSHED, false);
            let Some(backlog) = self.backlogs.get(entry.backlog) else { return false };
            let blocked = entry.flags.has(Flags::BLOCKED);
            if blocked {
                outcomes.push((id, Flushed::Blocked { waiting_bytes: backlog.waiting_bytes() }));
            }
            !blocked
        });
        self.submit(&ids);
        let mut results = mem::take(&mut self.results);
        let mut results_left = results.drain(..);
        ids.retain(|&id| {
            let result = results_left.next().expect("the network answers every write");
            self.settle(id, result, outcomes)
        });
        drop(results_left);
        (self.unflushed, self.results) = (ids, results);
    }

    /// Whether the kernel has refused bytes for this socket since its queue was last empty. A
    /// report of room does not end that, since the room may be for a small part of the queue.
    pub fn is_blocked(&self, id: SocketId) -> bool {
        self.slots.get(id).is_some_and(|entry| entry.flags.has(Flags::BEHIND))
    }

    /// The bytes queued for one socket.
    pub fn unsent_bytes(&self, id: SocketId) -> usize {
        self.backlog(id).map_or(0, Backlog::bytes)
    }

    /// How many sockets the next flush will look at.
    pub fn unflushed_count(&self) -> usize {
        self.unflushed.len()
    }

    /// What has become of the bytes queued on all sockets.
    pub fn output(&self) -> Output {
        self.output
    }

    pub(super) fn backlog(&self, id: SocketId) -> Option<&Backlog> {
        self.backlogs.get(self.slots.get(id)?.backlog)
    }

    fn edit_backlog(&mut self, id: SocketId, edit: impl FnOnce(&mut Backlog, bool)) {
        let Some(entry) = self.slots.get_mut(id) else { return };
        let backlog = self.backlogs.get_or_open(&mut entry.backlog);
        let before = backlog.bytes();
        self.output.pieces -= backlog.pieces();
        edit(backlog, entry.flags.has(Flags::BEHIND));
        self.output.unsent += backlog.bytes().saturating_sub(before);
        self.output.pieces += backlog.pieces();
        self.output.drop((before.saturating_sub(backlog.bytes()), 0));
        entry.enqueue_for_flush(id, &mut self.unflushed);
    }

    /// Hands the network one write for each of `ids`, all of which have a backlog.
    fn submit(&mut self, ids: &[SocketId]) {
        let entries = ids.iter().filter_map(|&id| Some((id, self.slots.get(id)?)));
        let mut slices = Vec::with_capacity(ids.len());
        let mut spans = Vec::with_capacity(ids.len());
        for (id, entry) in entries {
            let start = slices.len();
            slices.extend(self.backlogs.get(entry.backlog).into_iter().flat_map(Backlog::slices));
            spans.push((&entry.socket, id, start..slices.len()));
        }
        let write = |(socket, id, span)| Write { socket, id, slices: &slices[span] };
        self.network.send(&spans.into_iter().map(write).collect::<Vec<_>>(), &mut self.results);
    }

    /// Applies the result of a write, and returns whether the socket can take another at once.
    fn settle(
        &mut self,
        id: SocketId,
        result: io::Result<usize>,
        outcomes: &mut Vec<(SocketId, Flushed)>,
    ) -> bool {
        let entry = self.slots.get_mut(id).expect("a socket cannot close during a flush");
        let written = match result {
            Ok(written) => written,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) => {
                self.output.drop(self.backlogs.close(&mut entry.backlog));
                outcomes.push((id, Flushed::Failed(error.kind())));
                return false;
            }
        };
        let backlog = self.backlogs.get_or_open(&mut entry.backlog);
        let offered_pieces = backlog.slices().len();
        let completed = backlog.advance(written);
        let blocked = completed < offered_pieces;
        self.output.pieces -= completed;
        self.output.unsent -= written;
        self.output.written += written as u64;

        if backlog.is_empty() {
            self.backlogs.close(&mut entry.backlog);
            if entry.flags.has(Flags::FINISHING) {
                self.network.shutdown(&entry.socket, id);
            }
            if entry.flags.has(Flags::BEHIND) {
                entry.flags.set(Flags::BEHIND, false);
                outcomes.push((id, Flushed::CaughtUp));
            }
            return false;
        }
        if blocked {
            entry.flags.set(Flags::BLOCKED, true);
            entry.flags.set(Flags::BEHIND, true);
            outcomes.push((id, Flushed::Blocked { waiting_bytes: backlog.waiting_bytes() }));
        }
        entry.flags.set(Flags::IN_UNFLUSHED, !blocked);
        !blocked
    }
}

/// Every byte that was ever queued is in one of these. A shared frame counts once per socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// Taken by the kernel.
    pub written: u64,
    /// Discarded, or left when a socket closed.
    pub dropped: u64,
    /// Still queued.
    pub unsent: usize,
    /// The pieces that those are in.
    pub pieces: usize,
}

impl Output {
    /// The most memory that what is queued can take.
    pub fn held(&self) -> usize {
        self.unsent + self.pieces * crate::backlog::PIECE_BYTES
    }

    pub(super) fn remove(&mut self, (bytes, pieces): (usize, usize)) {
        self.unsent -= bytes;
        self.pieces -= pieces;
    }

    pub(super) fn drop(&mut self, (bytes, pieces): (usize, usize)) {
        self.remove((bytes, pieces));
        self.dropped += bytes as u64;
    }
}

/// What [`Poller::flush`] has to say about one socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flushed {
    /// The peer is not keeping up. The poller sets no limit: here the caller applies its own.
    Blocked {
        /// The bytes queued behind the frame that is under way.
        waiting_bytes: usize,
    },
    /// A socket that was reported as blocked has sent everything.
    CaughtUp,
    /// The connection broke, and its backlog is dropped. The caller should close it.
    Failed(ErrorKind),
}
