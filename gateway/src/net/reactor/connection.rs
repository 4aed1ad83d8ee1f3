//! All that a reactor keeps for one socket.

use doorbell_core::limit::Charge;
use doorbell_core::session::Session;
use doorbell_wire::http::Unfinished;
use doorbell_wire::{Framing, Wire};
use poller::Tick;
use ws_codec::Decoder;

pub struct Connection {
    pub session: Session,
    /// Absent while the connection is idle.
    pub partial: Option<Box<Partial>>,
    /// When the stage ends, if nothing ends it sooner.
    pub due: Tick,
    pub stage: Stage,
    pub wire: Wire,
    /// Made to wait, so that others get their turn.
    pub parked: bool,
}
const _: () = assert!(size_of::<Connection>() <= 48);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Reading an HTTP request, which must be whole when `due`.
    Request,
    /// The router has the request.
    Responding,
    /// The router has the request, and there will be no other.
    RespondingLast,
    /// A poll that waits for the packets of a polled session, until `due` at most.
    Polling,
    /// Between two requests.
    KeptAlive,
    /// A client that has until `due` to say who it is.
    Greeting,
    /// A client that gets a heartbeat when `due`.
    Open,
    /// A client that has until `due` to answer a heartbeat.
    Pinged,
    /// A client whose session was busy at an upgrade. It waits for its turn to be sent away.
    Interrupted,
    /// A client that has been sent our last bytes, and has until `due` to take them and hang up.
    Closing,
    /// The same, for a socket that never became a client.
    Dismissed,
}

/// Input that has been read but not used up.
#[derive(Default)]
pub struct Partial {
    /// Bytes that are too few to parse, or that came behind something that paused the connection.
    pub unparsed: Vec<u8>,
    pub decoder: Decoder,
    pub request: Option<Box<Unfinished>>,
    /// When the message in the decoder must be whole, however it trickles in.
    pub message_due: Option<Tick>,
    pub charge: Option<Charge>,
}

impl Connection {
    pub fn new(due: Tick) -> Self {
        let (session, wire) = Default::default();
        Self { session, partial: None, due, stage: Stage::Request, wire, parked: false }
    }

    /// Whether the connection is waiting for the gateway. Its socket is not read meanwhile.
    pub fn is_paused(&self) -> bool {
        self.parked
            || self.session.is_busy()
            || matches!(self.stage, Stage::Responding | Stage::RespondingLast | Stage::Interrupted)
    }

    /// Whether the socket is to be read. A polled session's socket never is: it only keeps the
    /// slot, and the session goes on when the socket hangs up.
    pub fn is_read(&self) -> bool {
        !self.is_paused() && self.wire.framing != Framing::Polled
    }

    /// Whether it has signed in, or shown the API key in the request that `partial` holds.
    pub fn is_known(&self, partial: Option<&Partial>) -> bool {
        let request = partial.and_then(|partial| partial.request.as_ref());
        matches!(self.stage, Stage::Open | Stage::Pinged)
            || request.is_some_and(|request| request.has_key)
    }

    pub fn message_due(&self) -> Tick {
        self.partial.as_ref().and_then(|partial| partial.message_due).unwrap_or(Tick::NEVER)
    }
}

impl Stage {
    /// Whether the connection has a live session.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Greeting | Self::Open | Self::Pinged | Self::Interrupted)
    }

    /// Whether the connection counts as a client's.
    pub fn is_client(self) -> bool {
        self.is_live() || self == Self::Closing
    }

    pub fn is_ending(self) -> bool {
        matches!(self, Self::Closing | Self::Dismissed)
    }
}

impl Partial {
    pub fn held_bytes(&self) -> usize {
        let request = self.request.as_ref().map_or(0, |request| request.held_bytes());
        size_of::<Self>() + self.unparsed.capacity() + self.decoder.buffered_bytes() + request
    }

    pub fn is_empty(&self) -> bool {
        self.unparsed.is_empty() && self.decoder.is_idle() && self.request.is_none()
    }
}
