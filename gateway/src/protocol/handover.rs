//! What two processes of one node say to each other, during an upgrade and after it.
//!
//! A later release must take over from this one. So a field may be added, but no number or meaning
//! may change, unless [`VERSION`] does and the old form is still read. Times are given as what is
//! left of them, since the two processes' clocks have different origins.
//!
//! Keys are in no message, so that they are never copied or printed with one. They follow it as raw
//! bytes, in a frame of their own.

use http::{HeaderName, HeaderValue};

use super::api::Revocation;
use super::message::messages;
use super::{ConnectRequest, Empty, Publication};

/// Version 1 moved no TLS, and had no frames of keys.
pub const VERSION: u32 = 2;

/// Declares the notes, each of which is one field of an [`Envelope`].
macro_rules! notes {
    ($tags:literal $($(#[$doc:meta])* $tag:literal $name:ident($body:ty),)*) => {
        #[derive(Clone, PartialEq, prost::Oneof)]
        pub enum Note {
            $($(#[$doc])* #[prost(message, tag = $tag)] $name($body),)*
        }

        #[derive(Clone, PartialEq, prost::Message)]
        pub struct Envelope {
            #[prost(oneof = "Note", tags = $tags)]
            pub note: Option<Note>,
        }
    };
}

notes! {
    "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14"
    1 Hello(Hello),
    /// One for each name in the greeting. It carries descriptors.
    2 Listeners(Empty),
    /// The new process will not take over.
    3 Refusal(Refusal),
    /// The new process has started, and is subscribed to the broker.
    4 Ready(Empty),
    /// From the old process: I count what I consume. From the new: I keep what I receive.
    5 Overlap(Empty),
    /// On a reactor's own lane. It carries the descriptors of its sockets, and their keys follow.
    6 Parcel(Parcel),
    7 Store(Store),
    /// No more of the store, or no more parcels. After those, the keys for tickets follow.
    8 End(Empty),
    9 Loaded(Empty),
    10 Commit(Commit),
    /// Sent before the first client is touched. Without it, the old process can still go on.
    11 Serving(Empty),
    /// A call that reached the old process too late.
    12 Request(Request),
    13 Response(Response),
    /// On the first reactor's lane, after the commit. It carries a connection to the internal port.
    14 Caller(Caller),
    // Version 1 used 20 to 27.
}

messages! {
    /// It carries one lane for each reactor.
    Hello {
        1 version: u32,
        2 identity: raw,
        3 listeners: [str],
        /// About how many sockets will come.
        4 sockets: u64,
        /// What stands before the user's id in a personal channel's name.
        5 personal_prefix: str,
        /// The broker and its subjects. Empty is none.
        6 broker: str,
        7 broker_is_up: bool,
    }
    Refusal {
        1 cause: str,
    }
    Commit {
        /// Whether `consumed` is all that the old process took from the broker since `Overlap`.
        1 is_certain: bool,
        /// Digests of messages, one for each.
        2 consumed: [u64],
        /// How long clients have been waiting.
        3 pause_us: u64,
        /// Joins and leaves that are yet to be announced, each a push in Protobuf.
        4 visits: [bytes],
    }

    Parcel {
        /// No id that the reactor has given out has this generation, or a later one.
        1 unused_generation: u32,
        2 sockets: [Socket],
        /// What its sockets have yet to send. Their numbers go on from the lane's last parcel.
        3 payloads: [bytes],
    }
    Socket {
        1 slot: u32,
        2 generation: u32,
        /// These three are indices into the tables of `reactor/handover.rs`.
        3 stage: u32,
        4 format: u32,
        5 framing: u32,
        6 stage_ms: u64,
        /// Bytes that were read and not yet acted on, to be parsed again.
        7 input: raw,
        /// For the message that `input` begins with. Zero is no deadline, here and below.
        8 message_ms: u64,
        /// Only in version 1, which had no `unsent`.
        9 unsent_frames: [bytes],
        /// The address of one that has not been admitted yet.
        10 peer: str,
        /// Of a poll that came from another site's page.
        11 origin: raw,
        12 life_ms: u64,
        13 session: Session,
        14 layer: Layer,
        15 unsent: [Piece],
    }
    /// A socket's PROXY header and TLS. The fields are those of `edge/stream.rs`.
    Layer {
        /// As `edge/handover.rs` numbers them.
        1 phase: u32,
        2 incoming: raw,
        3 plaintext: raw,
        4 outgoing: raw,
        5 owes_byte: bool,
    }
    /// A payload, from `start` to its end.
    Piece {
        1 payload: u32,
        2 start: u64,
        3 starts_frame: bool,
    }
    Session {
        /// The bits of the session's `State`.
        1 state: u32,
        /// The first is the one that holds the user's id.
        2 subscriptions: [Subscription],
        /// Unix seconds.
        3 expires: u32,
        4 is_owed_resync: bool,
        5 sid: u64,
        6 permits: [u64],
        7 info: raw,
        8 meta: raw,
        9 headers: [Header],
        10 emulated_headers: [Header],
        11 header_user: str,
        12 request: ConnectRequest,
        13 cursor: str,
    }
    Subscription {
        1 channel: str,
        /// The bits of its `Options`.
        2 options: u32,
        3 offset: u64,
        4 epoch: u32,
        /// Unix seconds.
        5 expires: u32,
        6 info: raw,
    }
    Header {
        1 name: str,
        2 value: raw,
    }

    /// A part of what a node holds apart from its connections.
    Store {
        1 histories: [Histories],
        2 revocations: [Revocation],
        /// A shared engine's revocations had not been read yet.
        3 lacks_revocations: bool,
        /// The other nodes that share the engine.
        4 peers: [str],
    }
    /// One shard of the embedded engine, in the order in which things are evicted.
    Histories {
        1 shard: u32,
        /// Of its channels that have no stream.
        2 epoch: u32,
        3 streams: [Stream],
        4 receipts: [Receipt],
    }
    Stream {
        1 channel: str,
        2 offset: u64,
        3 epoch: u32,
        4 publications: [Publication],
        5 publications_ms: u64,
        6 position_ms: u64,
        7 version: u64,
        8 version_epoch: str,
    }
    /// What a publish with an idempotency key was answered. An epoch of zero is no position.
    Receipt {
        1 channel: str,
        2 key: str,
        3 offset: u64,
        4 epoch: u32,
        5 life_ms: u64,
    }

    Caller {
        /// What has been read of its next request.
        1 input: raw,
    }
    Request {
        1 id: u64,
        2 method: str,
        3 target: str,
        4 headers: [Header],
        5 body: raw,
    }
    Response {
        1 id: u64,
        2 status: u32,
        3 headers: [Header],
        4 body: raw,
    }
}

impl Header {
    pub fn of(name: &HeaderName, value: &HeaderValue) -> Self {
        Self { name: name.to_string(), value: value.as_bytes().to_vec().into() }
    }
}
