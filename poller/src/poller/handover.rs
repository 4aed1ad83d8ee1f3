//! Moving open sockets from one process's poller to another's, under the ids that they have.

use std::io::{self, ErrorKind};

use bytes::Bytes;

use super::{Entry, Poller};
use crate::backlog::Backlog;
use crate::network::Network;
use crate::slots::SocketId;

impl<N: Network, T> Poller<N, T> {
    /// The socket itself.
    pub fn socket(&self, id: SocketId) -> Option<&N::Socket> {
        self.slots.get(id).map(|entry| &entry.socket)
    }

    /// The pieces that a socket has yet to send, each with whether it starts a frame. The first
    /// frame may be the rest of one.
    pub fn unsent_pieces(&self, id: SocketId) -> impl Iterator<Item = (&Bytes, bool)> {
        self.backlog(id).into_iter().flat_map(Backlog::contents)
    }

    /// A generation that no id of this poller has had.
    pub fn unused_generation(&self) -> u32 {
        self.slots.unused_generation()
    }

    /// Makes slots start at `generation`, so that no new id is one that another poller gave out.
    pub fn start_generations_at(&mut self, generation: u32) {
        self.slots.first_generation = generation;
    }

    /// Takes over a socket of another poller's, and neither reads nor writes it. Sockets must come
    /// in the order of their slots, and before any is accepted.
    ///
    /// It can be written at once, and is watched during the next turns. Watching is a quarter of
    /// the cost of a handover, which clients would otherwise wait for.
    pub fn adopt(&mut self, id: SocketId, socket: N::Socket, state: T) -> io::Result<()> {
        if id.slot() < self.slots.end() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the slots are out of order"));
        }
        self.slots.append(id, Entry::new(socket, state));
        self.unwatched.push(id);
        Ok(())
    }

    pub(super) fn watch_adopted(&mut self) {
        let later = self.unwatched.len().saturating_sub(ADOPTIONS_PER_TURN);
        for id in self.unwatched.drain(later..) {
            if let Some(entry) = self.slots.get(id)
                && self.network.adopt(&entry.socket, id).is_err()
            {
                // The kernel is out of room. The peer sees the end, and our next write fails.
                self.network.shutdown(&entry.socket, id);
            }
        }
        if later == 0 {
            self.unwatched = Vec::new();
        }
    }

    /// Forgets a socket that another process has adopted, with no effect on its connection.
    pub fn disown(&mut self, id: SocketId) {
        let Some(mut entry) = self.slots.remove(id) else { return };
        self.wheel.clear(id.slot());
        self.output.remove(self.backlogs.close(&mut entry.backlog));
        self.disowned.push(entry.socket);
    }

    /// Forgets the listeners, which another process accepts from now.
    pub fn disown_listeners(&mut self) {
        self.acceptable.clear();
        self.network.release_listeners();
    }
}

/// About half a millisecond's worth.
const ADOPTIONS_PER_TURN: usize = 256;
