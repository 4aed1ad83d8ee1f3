//! Running a session, and doing what it asks.

use std::mem;

use doorbell_core::limit::Budget;
use doorbell_core::session::{CallResult, Charges, Context, Effect, Progress, Session, Status};
use doorbell_core::{Cursor, Disconnect};
use doorbell_wire::{Format, Wire};
use futures_util::FutureExt;
use poller::{Network, SocketId};

use super::connection::Stage;
use super::{Reactor, Work};

/// What one effect leaves for those that follow it.
#[derive(Default)]
struct Carried {
    cursor: Option<Cursor>,
    /// The result of a call that was done at once.
    result: Option<CallResult>,
}

impl<N: Network> Reactor<N> {
    /// Calls `handle` on a live session, carries out its effects, and closes it if it says so.
    pub(super) fn drive(
        &mut self,
        id: SocketId,
        handle: impl FnOnce(&mut Session, &mut Context) -> Status,
    ) {
        let mut effects = mem::take(&mut self.scratch.effects);
        let mut status = self.with_effects(id, &mut effects, handle);
        while let Some(so_far) = status.take() {
            match self.apply_all(id, &mut effects, so_far) {
                Ok(Some(it)) => {
                    status = self
                        .with_effects(id, &mut effects, |session, cx| session.handle_result(cx, it))
                }
                Ok(None) => {
                    self.arm_timer(id);
                    self.update_pause(id);
                }
                Err(disconnect) => self.disconnect(id, &disconnect),
            }
        }
        self.scratch.effects = effects;
    }

    pub(super) fn handle_step(&mut self, id: SocketId, step: (Progress, Charges)) {
        self.steps_awaited -= 1;
        if self.is_live(id)
            && let Some(result) = self.advance_call(id, step)
        {
            self.drive(id, |session, cx| session.handle_result(cx, result));
        }
        self.resume(id);
    }

    /// Has a session give up all that it holds. Returns whether there was one.
    pub(super) fn close_session(&mut self, id: SocketId) -> bool {
        self.receipts.awaited.remove(&id);
        self.take_held(id);
        let mut effects = Vec::new();
        let closed = self.with_effects(id, &mut effects, Session::handle_close);
        for effect in effects {
            if let Effect::Announce(leave) = effect {
                self.services.announce(*leave);
            }
        }
        closed.is_some()
    }

    /// Calls `handle` on a live session, and drops any effects.
    pub(super) fn with_session<T>(
        &mut self,
        id: SocketId,
        handle: impl FnOnce(&mut Session, &mut Context) -> T,
    ) -> Option<T> {
        self.with_effects(id, &mut Vec::new(), handle)
    }

    fn with_effects<T>(
        &mut self,
        id: SocketId,
        effects: &mut Vec<Effect>,
        handle: impl FnOnce(&mut Session, &mut Context) -> T,
    ) -> Option<T> {
        let connection_id = self.connection_id(id);
        let connection = self.poller.get_mut(id).filter(|connection| connection.stage.is_live())?;
        let mut cx = Context {
            id: connection_id,
            profile: connection.wire.profile(),
            unix_now: self.clock.unix(),
            options: &self.options.core,
            shared: &self.shared,
            rosters: &mut self.rosters,
            fanouts: &self.fanouts,
            usage: &self.fairness.by_user,
            effects,
            request: None,
        };
        Some(handle(&mut connection.session, &mut cx))
    }

    /// Carries out `effects`, and fails if one of them does or if `status`, the session's own
    /// result, is an error. Returns the result of a call that was done at once.
    fn apply_all(
        &mut self,
        id: SocketId,
        effects: &mut Vec<Effect>,
        status: Status,
    ) -> Result<Option<CallResult>, Disconnect> {
        let (mut applied, mut carried) = (Ok(()), Carried::default());
        for effect in effects.drain(..) {
            match effect {
                Effect::Call(..) | Effect::Decode(..) if status.is_err() => {}
                // After a failed effect only announcements still go out. Otherwise other clients
                // could hear of a leave without the join before it.
                effect if applied.is_ok() || matches!(effect, Effect::Announce(_)) => {
                    applied = applied.and(self.apply(id, effect, &mut carried))
                }
                _ => {}
            }
        }
        applied.and(status).map(|()| carried.result)
    }

    fn apply(&mut self, id: SocketId, effect: Effect, carried: &mut Carried) -> Status {
        let Some(wire) = self.wire(id) else { return Ok(()) };
        match effect {
            Effect::Send(request, message) => {
                for (channel, publication) in message.replayed() {
                    self.note_written(id, channel, publication);
                }
                let bytes =
                    wire.message(request, message, carried.cursor.as_ref(), &self.options.wire);
                self.send(id, wire, bytes, carried.cursor.take())?
            }
            Effect::Event(post, form) => {
                self.send_event(id, wire, &post, form, carried.cursor.take())?
            }
            Effect::Cursor(cursor) => carried.cursor = Some(cursor),
            Effect::Decode(message, budget) => {
                let bytes = message.len();
                let decode = move || Progress::Done(decode(wire, &message, &budget));
                self.start_call(id, Progress::Compute(Box::new(decode)), bytes)?
            }
            Effect::Call(call, continuation) => {
                let bytes = call.footprint();
                match (self.services.start(call, self.clock.unix().as_secs()), continuation) {
                    (progress, Some(next)) => {
                        self.start_call(id, progress.followed_by(next), bytes)?
                    }
                    (Progress::Done(result), None) => carried.result = Some(result),
                    (progress, None) => self.start_call(id, progress, bytes)?,
                }
            }
            Effect::Announce(event) => self.services.announce(*event),
            Effect::Spend(work) => self.spend(id, work),
            Effect::Hold(reservation) => self.hold_until_sent(id, reservation),
            Effect::Admit => {
                self.attribute_work(id);
                self.choose_max_age(id);
                // A random first interval keeps clients that came together from beating together.
                let interval = self.options.core.client.ping_interval;
                self.enter(id, Stage::Open, interval.mul_f64(0.5 + fastrand::f64() / 2.0));
            }
            Effect::Pong if self.handle_pong(id) || !self.options.core.client.wants_pongs() => {}
            // A Socket.IO client is pinged again while it is paused, so an extra pong is no fault.
            Effect::Pong if wire.format == Format::SocketIo => {}
            Effect::Pong => return Err(Disconnect::bad_request()),
            Effect::Acknowledge(receipt) => self.services.acknowledge(*receipt),
            Effect::AcknowledgeNumber(number) => self.acknowledge_number(id, number),
            Effect::Leave => self.close_frame(id, Some((1000, "")), "client"),
            Effect::Finish => self.answer_receipts(id, None),
            Effect::RefusePoll => self.refuse_poll(id),
        }
        Ok(())
    }

    /// Sends a call to another thread, and charges the client for the `bytes` that the call holds.
    fn start_call(&mut self, id: SocketId, progress: Progress, bytes: usize) -> Status {
        let charges = self.with_session(id, |session, cx| session.charge_call(cx, bytes));
        if let Some(charges) = charges.transpose()? {
            self.advance_call(id, (progress, charges));
        }
        Ok(())
    }

    /// Returns a call's result, or else has its next step run.
    fn advance_call(
        &mut self,
        id: SocketId,
        (progress, charges): (Progress, Charges),
    ) -> Option<CallResult> {
        let connection = self.connection_id(id);
        match progress {
            Progress::Done(result) => return Some(result),
            Progress::Compute(compute) => {
                let (key, job) =
                    (u64::from(id.slot()) + self.index as u64, || Box::new((compute(), charges)));
                self.waiting_work.push_back((key, Work { connection, job: Box::new(job) }));
            }
            Progress::Await(task) => {
                self.helpers.spawn(connection, task.map(|next| Box::new((next, charges))).boxed())
            }
        }
        self.steps_awaited += 1;
        None
    }
}

/// Runs on a worker.
fn decode(wire: Wire, message: &[u8], budget: &Budget) -> CallResult {
    let requests = wire.protocol().decode(message).ok_or_else(Disconnect::bad_request);
    CallResult::Requests(requests.and_then(|requests| {
        let parsed: usize = requests.iter().map(|(_, request)| request.footprint()).sum();
        let mut charge = budget.take(parsed).ok_or_else(Disconnect::too_many_requests)?;
        charge.set(parsed + message.len());
        Ok((requests, charge))
    }))
}
