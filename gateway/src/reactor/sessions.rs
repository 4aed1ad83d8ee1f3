//! Running a session, and doing what it asks.

use std::mem;

use poller::{Network, SocketId};

use super::connection::Stage;
use super::{Reactor, Work};
use crate::protocol::Disconnect;
use crate::session::{Context, Effect, Session, Step};

impl<N: Network> Reactor<N> {
    /// Calls `handle` on a live session, carries out its effects, and closes it if it says so.
    pub(super) fn drive(
        &mut self,
        id: SocketId,
        handle: impl FnOnce(&mut Session, &mut Context) -> Result<(), Disconnect>,
    ) {
        match self.with_session(id, handle) {
            Some(Ok(())) => self.arm_timer(id),
            Some(Err(disconnect)) => self.disconnect(id, &disconnect),
            None => {}
        }
    }

    pub(super) fn handle_step(&mut self, id: SocketId, step: Step) {
        self.unpause(id);
        self.drive(id, |session, cx| session.handle_step(cx, step));
        self.resume(id);
    }

    pub(super) fn with_session<T>(
        &mut self,
        id: SocketId,
        handle: impl FnOnce(&mut Session, &mut Context) -> T,
    ) -> Option<T> {
        let connection_id = self.connection_id(id);
        let connection = self.poller.get_mut(id).filter(|connection| connection.stage.is_live())?;
        let wire = connection.wire;
        let mut effects = mem::take(&mut self.scratch.effects);
        let mut cx = Context {
            id: connection_id,
            unix_now: self.clock.unix(),
            node: &self.node,
            settings: &self.settings,
            rosters: &mut self.rosters,
            effects: &mut effects,
        };
        let result = handle(&mut connection.session, &mut cx);

        for effect in effects.drain(..) {
            match effect {
                Effect::Push(push) => self.poller.send(id, wire.push(&push)),
                Effect::Admit => {
                    // A random first interval keeps clients that came together from beating together.
                    let interval = self.settings.config.client.ping_interval;
                    self.enter(id, Stage::Open, interval.mul_f64(0.5 + fastrand::f64() / 2.0));
                }
                Effect::Compute(job) => {
                    self.pause(id);
                    let key = u64::from(id.slot()) + self.index as u64;
                    self.waiting_work.push_back((key, Work { connection: connection_id, job }));
                }
            }
        }
        self.scratch.effects = effects;
        Some(result)
    }
}
