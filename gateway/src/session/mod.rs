//! One client, from the token that lets it in to the reason that it leaves.
//!
//! A session has no socket, clock or thread. It is told what happened through `handle_*`, and says
//! what should follow by adding [`Effect`]s. Whatever is costly or slow becomes a job, whose result
//! returns as a [`Step`]. The reactor reads nothing more from the client until then, so a session
//! has at most one thing under way, and its messages are handled in order.

mod context;
mod identity;
mod subscriptions;

use std::time::Duration;

use crate::hub::Event;
use crate::limit::Permit;
use crate::protocol::{Disconnect, PushBody};
use crate::settings::Settings;
use subscriptions::Subscriptions;

pub use context::{Context, Effect, Job, Step};
pub use identity::Credentials;

#[derive(Default)]
pub struct Session {
    subscriptions: Subscriptions,
    /// Its places under the limits per user and per address, where those are on.
    #[expect(clippy::box_collection, reason = "the box is a third the size of an empty vector")]
    permits: Option<Box<Vec<Permit>>>,
    /// When its identity lapses, in Unix seconds. Zero is never.
    expires: u32,
    /// The hub's count of gaps when this client last had a full picture.
    gaps_known: u16,
    /// A fan-out gave up before it got here.
    skipped: bool,
}

/// An error ends the session.
type Flow = Result<(), Disconnect>;

impl Session {
    /// Starts the session with what the request offered.
    pub fn handle_open(&mut self, cx: &mut Context, credentials: Credentials) -> Flow {
        match credentials {
            Credentials::Token(token) => self.verify(cx, token),
            Credentials::FirstMessage => Ok(()),
        }
    }

    pub fn handle_message(&mut self, cx: &mut Context, message: Vec<u8>) -> Flow {
        cx.compute(message.len(), move |settings, now| {
            Step::Identified(identity::read_message(&message, settings, now))
        });
        Ok(())
    }

    pub fn handle_step(&mut self, cx: &mut Context, step: Step) -> Flow {
        match step {
            Step::Identified(claims) if self.is_admitted() => self.renew(cx, claims?),
            Step::Identified(claims) => self.admit(cx, claims?),
        }
    }

    /// Whether an event that the hub routed here is this client's to see.
    pub fn accepts(&self, event: &Event) -> bool {
        self.subscriptions.get(event.channel).is_some_and(|member| event.sequence >= member.since)
    }

    /// Ends whatever has run out.
    pub fn handle_time(&mut self, cx: &mut Context) -> Flow {
        match self.deadline(cx.settings) {
            Some(deadline) if deadline <= cx.unix_now => Err(Disconnect::EXPIRED),
            _ => Ok(()),
        }
    }

    /// When [`handle_time`](Self::handle_time) has something to do, as Unix time.
    pub fn deadline(&self, settings: &Settings) -> Option<Duration> {
        let expiry = Duration::from_secs(self.expires.into());
        (self.expires != 0).then(|| expiry + settings.config.client.expired_close_delay)
    }

    /// Whether there has been a gap that this client lived through and has not been told of.
    pub fn is_owed_resync(&self, gaps: u32) -> bool {
        self.is_admitted() && (self.skipped || self.gaps_known != gaps as u16)
    }

    pub fn note_skipped(&mut self) {
        self.skipped = true;
    }

    /// Keeps `permit` until the session ends.
    pub fn hold(&mut self, permit: Permit) {
        self.permits.get_or_insert_default().push(permit);
    }

    pub fn handle_gap(&mut self, cx: &mut Context) -> Flow {
        self.gaps_known = cx.node.hub.gaps() as u16;
        cx.node.metrics.resyncs.inc();
        let reason = if std::mem::take(&mut self.skipped) { "overload" } else { "bus" };
        cx.push(PushBody::Resync { reason });
        Ok(())
    }

    /// Gives up all that the session holds.
    pub fn handle_close(&mut self, cx: &mut Context) {
        std::mem::take(self).subscriptions.leave_all(cx);
    }

    fn is_admitted(&self) -> bool {
        self.subscriptions.personal().is_some()
    }
}
