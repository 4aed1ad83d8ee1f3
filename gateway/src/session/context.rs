//! What a session is lent while it runs, and what it leaves behind.

use std::sync::Arc;
use std::time::Duration;

use crate::auth::Claims;
use crate::hub::{ConnectionId, Rosters};
use crate::node::Node;
use crate::protocol::{Disconnect, Push};
use crate::settings::Settings;

pub struct Context<'a> {
    pub id: ConnectionId,
    pub unix_now: Duration,
    pub node: &'a Arc<Node>,
    pub settings: &'a Arc<Settings>,
    pub rosters: &'a mut Rosters,
    pub effects: &'a mut Vec<Effect>,
}

pub enum Effect {
    Push(Push),
    /// The client is in: its heartbeats start.
    Admit,
    /// Run this on a worker.
    Compute(Job),
}

pub type Job = Box<dyn FnOnce() -> Step + Send>;

/// The result of a job.
pub enum Step {
    Identified(Result<Box<Claims>, Disconnect>),
}

impl Context<'_> {
    pub(super) fn push(&mut self, push: impl Into<Push>) {
        self.effects.push(Effect::Push(push.into()));
    }

    /// Has a worker run `work`, with the settings and Unix time of this moment. However long the
    /// job then waits is our delay, and must not expire a token.
    pub(super) fn compute(
        &mut self,
        input_bytes: usize,
        work: impl FnOnce(&Settings, u64) -> Step + Send + 'static,
    ) {
        let (settings, now) = (self.settings.clone(), self.unix_now.as_secs());
        let charge = self.node.limits.input.charge(input_bytes);
        self.effects.push(Effect::Compute(Box::new(move || {
            let _held_until_done = charge;
            work(&settings, now)
        })));
    }
}
