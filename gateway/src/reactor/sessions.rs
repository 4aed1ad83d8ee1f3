//! Running a session, and doing what it asks.

use std::mem;

use poller::{Network, SocketId};

use super::connection::Stage;
use super::{Reactor, Work};
use crate::protocol::{Cursor, Disconnect};
use crate::session::{Context, Effect, Outcome, Session, Step};

impl<N: Network> Reactor<N> {
    /// Calls `handle` on a live session, carries out its effects, and closes it if it says so.
    pub(super) fn drive(
        &mut self,
        id: SocketId,
        handle: impl FnOnce(&mut Session, &mut Context) -> Outcome,
    ) {
        let mut effects = mem::take(&mut self.scratch.effects);
        let Some(outcome) = self.with_session(id, &mut effects, handle) else {
            return self.scratch.effects = effects;
        };
        let mut mark = None;
        let applied = effects.drain(..).try_for_each(|effect| self.apply(id, effect, &mut mark));
        self.scratch.effects = effects;
        match applied.and(outcome) {
            Ok(()) => {
                self.arm_timer(id);
                self.update_pause(id);
            }
            Err(disconnect) => self.disconnect(id, &disconnect),
        }
    }

    pub(super) fn handle_step(&mut self, id: SocketId, step: Step) {
        self.steps_awaited -= 1;
        self.drive(id, |session, cx| session.handle_step(cx, step));
        self.resume(id);
    }

    pub(super) fn with_session<T>(
        &mut self,
        id: SocketId,
        effects: &mut Vec<Effect>,
        handle: impl FnOnce(&mut Session, &mut Context) -> T,
    ) -> Option<T> {
        let connection_id = self.connection_id(id);
        let connection = self.poller.get_mut(id).filter(|connection| connection.stage.is_live())?;
        let mut cx = Context {
            id: connection_id,
            format: connection.wire.format,
            framing: connection.wire.framing,
            unix_now: self.clock.unix(),
            node: &self.node,
            settings: &self.settings,
            rosters: &mut self.rosters,
            debts: &self.fairness.by_user,
            effects,
            command: 0,
        };
        Some(handle(&mut connection.session, &mut cx))
    }

    fn apply(&mut self, id: SocketId, effect: Effect, mark: &mut Option<Cursor>) -> Outcome {
        let Some(wire) = self.poller.get(id).map(|connection| connection.wire) else {
            return Ok(());
        };
        let connection = self.connection_id(id);
        match effect {
            Effect::Push(push) => {
                return self.send(id, wire, wire.push(&push, &self.settings.config), mark.take());
            }
            Effect::Reply(reply) => {
                return self.send(id, wire, wire.reply(&reply, &self.settings.config), None);
            }
            Effect::Event(event) => return self.send_event(id, wire, &event, mark.take()),
            Effect::Mark(cursor) => *mark = Some(cursor),
            Effect::Spend(work) => self.spend(id, work),
            Effect::Hold(reservation) => self.hold_until_sent(id, reservation),
            Effect::Admit => {
                self.attribute_work(id);
                self.start_life(id);
                // A random first interval keeps clients that came together from beating together.
                let interval = self.settings.config.client.ping_interval;
                self.enter(id, Stage::Open, interval.mul_f64(0.5 + fastrand::f64() / 2.0));
            }
            Effect::Pong => {
                self.handle_pong(id).then_some(()).ok_or_else(Disconnect::bad_request)?
            }
            Effect::Compute(job) => {
                let key = u64::from(id.slot()) + self.index as u64;
                self.waiting_work.push_back((key, Work { connection, job }));
                self.steps_awaited += 1;
            }
            Effect::Await(task) => {
                self.helpers.spawn(connection, task);
                self.steps_awaited += 1;
            }
        }
        Ok(())
    }
}
