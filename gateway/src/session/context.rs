//! What a session is lent while it runs, and what it leaves behind.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Session;
use super::flow::Flow;
use crate::hub::{ConnectionId, Event, Rosters};
use crate::limit::Reservation;
use crate::limit::work::{self, Debts};
use crate::node::Node;
use crate::protocol::{Cursor, Format, Framing, Push, Reply, ReplyBody};
use crate::settings::Settings;

pub struct Context<'a> {
    pub id: ConnectionId,
    pub format: Format,
    pub framing: Framing,
    pub unix_now: Duration,
    pub node: &'a Arc<Node>,
    pub settings: &'a Arc<Settings>,
    pub rosters: &'a mut Rosters,
    /// Each user's, on this reactor.
    pub debts: &'a Debts<u64>,
    pub effects: &'a mut Vec<Effect>,
    /// The id of the command being answered, or zero.
    pub command: u32,
}

pub enum Effect {
    Push(Push),
    Reply(Reply),
    Event(Arc<Event>),
    /// Where the client will stand once it has the next message.
    Mark(Cursor),
    /// The client asked for this much more work than its message showed.
    Spend(u32),
    /// Keep this until the client has taken all that is queued for it.
    Hold(Reservation),
    /// The client is in: its heartbeats start.
    Admit,
    /// The client answered a heartbeat.
    Pong,
    /// Run this on a worker.
    Compute(Job),
    /// Run this on the control plane.
    Await(Task),
}

pub type Job = Box<dyn FnOnce() -> Step + Send>;
pub type Task = BoxFuture<'static, Step>;

/// The rest of something that a session started.
pub type Step = Box<dyn FnOnce(&mut Session, &mut Context) -> Flow + Send>;

impl Context<'_> {
    pub(super) fn push(&mut self, push: impl Into<Push>) {
        self.effects.push(Effect::Push(push.into()));
    }

    pub(super) fn reply(&mut self, body: ReplyBody) -> Flow {
        self.effects.push(Effect::Reply(Reply { id: self.command, body: Some(body) }));
        Ok(())
    }

    /// No one request uses up a second, so that an ordinary client is not made to wait.
    pub(super) fn spend(&mut self, work: u32) {
        if work > 0 {
            self.effects
                .push(Effect::Spend(work.min(self.settings.config.limits.message_rate / 4)));
        }
    }

    /// Comes after the answer that `reservation` was made for.
    pub(super) fn hold_until_sent(&mut self, reservation: Reservation) {
        self.spend(work::of_bytes(reservation.bytes));
        if !reservation.is_small() {
            self.effects.push(Effect::Hold(reservation));
        }
    }

    pub(super) fn client_id(&self) -> String {
        self.node.client_ids.name(self.id.to_bits())
    }

    /// The secret by which a client's later requests name its stream.
    pub(super) fn session_id(&self) -> String {
        self.node.session_ids.name(self.id.to_bits())
    }

    /// Whether messages carry a cursor, which is how a browser resumes a stream of events.
    pub(super) fn has_marks(&self) -> bool {
        self.format == Format::Notify && self.framing == Framing::Sse
    }

    pub(super) fn now(&self) -> u64 {
        self.unix_now.as_secs()
    }
}
