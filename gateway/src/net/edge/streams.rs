//! The streams of one reactor's sockets, by slot, and what they add up to.

use poller::SocketId;

use super::stream::Stream;

/// It grows by whole pages and never moves them, so that no stray copy of a key is left behind.
#[derive(Default)]
pub struct Streams {
    pages: Vec<Box<[Stream]>>,
    /// The bytes of the records that the kernel has refused.
    pub unsent_bytes: usize,
    /// How many are in the middle of a handshake.
    pub handshakes: usize,
}

impl Streams {
    /// Whether no socket has ever needed one.
    pub fn is_unused(&self) -> bool {
        self.pages.is_empty()
    }

    /// `None` is the same as a transparent stream.
    pub fn get(&self, id: SocketId) -> Option<&Stream> {
        let slot = id.slot() as usize;
        Some(&self.pages.get(slot / PAGE)?[slot % PAGE])
    }

    pub fn set(&mut self, id: SocketId, stream: Stream) {
        if !stream.is_transparent() || self.get(id).is_some() {
            self.edit(id, |found| *found = stream);
        }
    }

    pub fn edit<T>(&mut self, id: SocketId, edit: impl FnOnce(&mut Stream) -> T) -> T {
        let slot = id.slot() as usize;
        while self.pages.len() <= slot / PAGE {
            self.pages.push((0..PAGE).map(|_| Stream::default()).collect());
        }
        let stream = &mut self.pages[slot / PAGE][slot % PAGE];
        self.unsent_bytes -= stream.held().outgoing.len();
        self.handshakes -= usize::from(stream.is_handshaking());
        let result = edit(stream);
        self.unsent_bytes += stream.held().outgoing.len();
        self.handshakes += usize::from(stream.is_handshaking());
        result
    }
}

const PAGE: usize = 256;
