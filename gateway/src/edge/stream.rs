//! The bytes of one TLS connection that are on their way in or out. An idle one has none.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;

use poller::{Network, SocketId, Write};

use crate::limit::{Charge, Ledger};
use crate::tls::{Connection, PLAINTEXT_BYTES_MAX};

pub struct Stream {
    connection: Connection,
    /// Records that are not whole yet, or that have not been looked at.
    incoming: Vec<u8>,
    unprocessed: bool,
    plaintext: Vec<u8>,
    /// Records that the kernel has not taken.
    outgoing: Vec<u8>,
    /// The last byte sealed into `outgoing` has not been reported as sent.
    owes_byte: bool,
    charge: Charge,
}

impl Stream {
    pub fn new(connection: Connection, input: &Arc<Ledger>) -> Self {
        let (incoming, plaintext, outgoing) = Default::default();
        Self {
            connection,
            incoming,
            unprocessed: false,
            plaintext,
            outgoing,
            owes_byte: false,
            charge: input.charge(0),
        }
    }

    pub fn take_in(&mut self, bytes: &[u8]) {
        self.incoming.extend_from_slice(bytes);
        self.unprocessed |= !bytes.is_empty();
        self.settle();
    }

    /// Does the cryptography for all that has come in.
    pub fn process(&mut self) {
        self.connection.process(&mut self.incoming, &mut self.plaintext, &mut self.outgoing);
        self.unprocessed = false;
        self.settle();
    }

    pub fn give_plaintext(&mut self, buffer: &mut [u8]) -> usize {
        let length = buffer.len().min(self.plaintext.len());
        buffer[..length].copy_from_slice(&self.plaintext[..length]);
        self.plaintext.drain(..length);
        self.settle();
        length
    }

    /// Sends a write as records, and returns how much of it counts as sent.
    ///
    /// Records cannot be taken back, so if the kernel refuses some, their plaintext still counts,
    /// but for its last byte. That byte keeps the reactor waiting for room. It is in the first frame
    /// that a write left unsent, which the poller neither drops nor lets another overtake.
    pub fn send<N: Network>(
        &mut self,
        network: &mut N,
        write: &Write<'_, N::Socket>,
        scratch: &mut Vec<u8>,
    ) -> io::Result<usize> {
        let mut slices: Vec<_> = write.slices.to_vec();
        let mut rest = &mut slices[..];
        let mut sent = 0;
        while self.flush(network, write.socket, write.id)? {
            if std::mem::take(&mut self.owes_byte) {
                IoSlice::advance_slices(&mut rest, 1);
                sent += 1;
            }
            scratch.clear();
            for slice in rest.iter() {
                let room = PLAINTEXT_BYTES_MAX - scratch.len();
                scratch.extend_from_slice(&slice[..slice.len().min(room)]);
            }
            if scratch.is_empty() {
                break;
            }
            self.connection.seal(Some(scratch), &mut self.outgoing)?;
            IoSlice::advance_slices(&mut rest, scratch.len() - 1);
            (sent, self.owes_byte) = (sent + scratch.len() - 1, true);
        }
        Ok(sent)
    }

    /// Says that nothing more will be sent, if there is room to.
    pub fn end<N: Network>(&mut self, network: &mut N, socket: &N::Socket, id: SocketId) {
        if self.connection.seal(None, &mut self.outgoing).is_ok() {
            let _ = self.flush(network, socket, id);
        }
    }

    /// Offers the kernel the records that wait, and returns whether it has taken them all.
    pub fn flush<N: Network>(
        &mut self,
        network: &mut N,
        socket: &N::Socket,
        id: SocketId,
    ) -> io::Result<bool> {
        if !self.outgoing.is_empty() {
            let mut results = Vec::with_capacity(1);
            network.send(
                &[Write { socket, id, slices: &[IoSlice::new(&self.outgoing)] }],
                &mut results,
            );
            match results.remove(0) {
                Ok(written) => _ = self.outgoing.drain(..written),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            self.settle();
        }
        Ok(self.outgoing.is_empty())
    }

    pub fn check(&self) -> Result<(), &str> {
        match self.outgoing.len() {
            // A peer can make TLS itself answer, by asking for new keys, and never read.
            OUTGOING_BYTES_MAX.. => Err("the peer does not read"),
            _ => self.connection.failure().map_or(Ok(()), Err),
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    pub fn is_ended(&self) -> bool {
        self.connection.is_ended() && self.plaintext.is_empty()
    }

    pub fn has_plaintext(&self) -> bool {
        !self.plaintext.is_empty() || self.connection.is_ended()
    }

    pub fn has_unprocessed(&self) -> bool {
        self.unprocessed
    }

    pub fn has_unsent(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Frees the buffers that are empty, and charges the input that is left.
    fn settle(&mut self) {
        for buffer in [&mut self.incoming, &mut self.plaintext, &mut self.outgoing] {
            if buffer.is_empty() {
                *buffer = Vec::new();
            }
        }
        self.charge.set(self.incoming.capacity() + self.plaintext.capacity());
    }
}

const OUTGOING_BYTES_MAX: usize = 8 * PLAINTEXT_BYTES_MAX;
