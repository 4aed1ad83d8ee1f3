//! What a session is lent while it runs, and the effects that it leaves behind.

use std::sync::Arc;
use std::time::Duration;

use super::{Call, Continuation, Expiry, Flow, Form, Message, RequestId};
use crate::hub::{ConnectionId, Hub, Post, Rosters, UnderWay};
use crate::journal::Journal;
use crate::limit::work::{self, Usage};
use crate::limit::{Budget, Limits, Reservation};
use crate::metrics::Metrics;
use crate::online::Online;
use crate::options::Options;
use crate::{Cursor, Event, Ids, Receipt, Revocations};

/// What the sessions of one node have in common.
pub struct Shared {
    pub hub: Hub,
    pub ids: Ids,
    pub limits: Limits,
    pub revocations: Revocations,
    pub journal: Journal,
    pub online: Online,
    pub metrics: Arc<Metrics>,
}

pub struct Context<'a> {
    pub id: ConnectionId,
    pub profile: Profile,
    pub unix_now: Duration,
    pub options: &'a Options,
    pub shared: &'a Shared,
    pub rosters: &'a mut Rosters,
    pub fanouts: &'a dyn UnderWay,
    /// The work that each user has asked of this reactor.
    pub usage: &'a Usage<u64>,
    pub effects: &'a mut Vec<Effect>,
    /// The request that is being answered, if it has an id.
    pub request: Option<RequestId>,
}

/// The ways in which a session behaves differently from one protocol to another.
#[derive(Clone, Copy)]
pub struct Profile {
    /// The client is one named user's inbox. It cannot be anonymous or choose its channels, and it
    /// always hears its personal channel.
    pub is_inbox: bool,
    /// Every channel with history is recoverable, and what was missed comes as ordinary events.
    pub always_recovers: bool,
    /// Events and commands for [rooms](crate::rooms) reach it.
    pub has_rooms: bool,
    /// A second connect request closes the connection with a code after which the client comes
    /// back, and not with "bad request", after which it stays away.
    pub reconnects_after_second_connect: bool,
    /// When a backend's own error (code 400 or more, and not temporary) ends the connection, the
    /// client gets "permission denied" with the backend's message, and not "internal server error".
    pub shows_backend_refusal: bool,
    pub on_gap: GapPolicy,
    pub cursor: CursorUse,
    /// The client is told its session id, by which other requests can name its connection.
    pub has_session_id: bool,
    /// What webhooks are told that the transport and the encoding are.
    pub transport: &'static str,
    pub encoding: &'static str,
    /// What the list of connections and the journal call the protocol and the transport.
    pub protocol_title: &'static str,
    pub transport_title: &'static str,
}

/// How a client is told that it has missed events.
#[derive(Clone, Copy, PartialEq)]
pub enum GapPolicy {
    Resync,
    /// The subscriptions that may have missed something are ended, for the client to make again.
    Resubscribe,
    /// The same, but a client that has no such subscription is told to resync.
    ResubscribeOrResync,
}

/// How the client keeps its place by a [`Cursor`].
#[derive(Clone, Copy, PartialEq)]
pub enum CursorUse {
    Never,
    WithEachEvent,
    /// Each poll is a session of its own, which goes on from the last one's cursor.
    BetweenPolls,
}

pub enum Effect {
    Send(Option<RequestId>, Message),
    Event(Arc<Post>, Form),
    /// Where the client will stand once it has the next message.
    Cursor(Cursor),
    /// Have the protocol read the requests in this message, and charge them to this budget.
    Decode(Vec<u8>, Budget),
    /// Start this call. The session is busy until the result comes, unless the call has a
    /// [`Continuation`], which lets it overlap with other requests.
    Call(Call, Option<Box<Continuation>>),
    /// A join or a leave.
    Announce(Box<Event>),
    /// The client asked for this much more work than its message showed.
    Spend(u32),
    /// Keep this until the client has taken all that is queued for it.
    Hold(Reservation),
    /// The client is in: its heartbeats start.
    Admit,
    /// The client answered a heartbeat.
    Pong,
    Acknowledge(Box<Receipt>),
    /// The client has had the event with this [number](crate::EventId::number).
    AcknowledgeNumber(u64),
    /// The client says that it is leaving.
    Leave,
    /// The client came only to acknowledge, and has done so.
    Finish,
    /// The client cannot poll, because one of its channels has no history.
    RefusePoll,
}

impl Context<'_> {
    /// Sends a message that answers no request.
    pub(super) fn push(&mut self, message: Message) {
        self.effects.push(Effect::Send(None, message));
    }

    pub(super) fn reply(&mut self, message: Message) -> Flow {
        self.effects.push(Effect::Send(self.request, message));
        Ok(())
    }

    /// Counts `work` against the client's message rate. One charge is at most a quarter of a
    /// second's allowance, so that one costly request does not make an ordinary client wait.
    pub(super) fn spend(&mut self, work: u32) {
        if work > 0 {
            self.effects.push(Effect::Spend(work.min(self.options.limits.message_rate / 4)));
        }
    }

    /// Keeps reserved memory until the client has taken the reply. Call this after queueing the
    /// reply that `reservation` was made for.
    pub(super) fn hold_until_sent(&mut self, reservation: Option<Reservation>) {
        self.spend(work::of_bytes(reservation.as_ref().map_or(0, |found| found.bytes)));
        self.effects.extend(reservation.filter(|found| !found.is_small()).map(Effect::Hold));
    }

    pub(super) fn client_id(&self) -> String {
        self.shared.ids.client(self.id)
    }

    pub(super) fn ttl(&self, expiry: Option<Expiry>) -> Option<u32> {
        expiry.map(|expiry| expiry.0.get().saturating_sub(self.now() as u32).max(1))
    }

    pub(super) fn now(&self) -> u64 {
        self.unix_now.as_secs()
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.unix_now.as_millis() as u64
    }
}
