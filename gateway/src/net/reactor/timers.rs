//! Heartbeats and deadlines. A connection has one timer, set to whichever comes first.

use std::time::Duration;

use doorbell_core::Disconnect;
use doorbell_wire::http::Refusal;
use doorbell_wire::{Format, Framing, Wire};
use http::StatusCode;
use poller::{Network, SocketId, Tick};

use super::Reactor;
use super::connection::{Connection, Stage};

impl<N: Network> Reactor<N> {
    pub(super) fn fire_timers(&mut self) {
        for _ in 0..TIMERS_PER_TURN {
            let Some(id) = self.poller.poll_timer(self.now()) else { return };
            self.handle_timer(id);
        }
        self.unfinished = true;
    }

    /// Moves a connection to a stage that lasts for `span`.
    pub(super) fn enter(&mut self, id: SocketId, stage: Stage, span: Duration) {
        let due = self.now() + span;
        let Some(connection) = self.poller.get_mut(id) else { return };
        (connection.stage, connection.due) = (stage, due);
        self.arm_timer(id);
    }

    pub(super) fn arm_timer(&mut self, id: SocketId) {
        let Some(connection) = self.poller.get(id) else { return };
        let expiry = connection.session.deadline(&self.options.core);
        let expiry = expiry.map_or(Tick::NEVER, |moment| self.clock.tick_after(moment));
        let mut due = connection.due.min(expiry).min(connection.message_due());
        if connection.wire.framing == Framing::Polled {
            due = due.min(self.switch_due(id).unwrap_or(Tick::NEVER));
        }
        self.poller.set_timer(id, due.min(self.max_age_due(id)));
    }

    /// Draws the age at which a client will be asked to reconnect.
    pub(super) fn choose_max_age(&mut self, id: SocketId) {
        let client = &self.options.core.client;
        let early = f64::from(client.max_age_jitter_percent) / 100.0 * fastrand::f64();
        let span = client.max_age.mul_f64(1.0 - early);
        self.set_max_age_due(id, if span.is_zero() { Tick::NEVER } else { self.now() + span });
    }

    pub(super) fn set_max_age_due(&mut self, id: SocketId, end: Tick) {
        let slot = id.slot() as usize;
        if end != Tick::NEVER && slot >= self.max_age_dues.len() {
            self.max_age_dues.resize(slot + 1, Tick::NEVER);
        }
        if let Some(entry) = self.max_age_dues.get_mut(slot) {
            *entry = end;
        }
    }

    pub(super) fn max_age_due(&self, id: SocketId) -> Tick {
        let is_in = |found: &Connection| {
            found.session.phase() == doorbell_core::session::Phase::Open
                && matches!(found.stage, Stage::Open | Stage::Pinged)
        };
        let end = self.max_age_dues.get(id.slot() as usize);
        *end.filter(|_| self.poller.get(id).is_some_and(is_in)).unwrap_or(&Tick::NEVER)
    }

    /// Returns whether a pong was awaited.
    pub(super) fn handle_pong(&mut self, id: SocketId) -> bool {
        let pinged = self.poller.get(id).filter(|found| found.stage == Stage::Pinged);
        let Some(connection) = pinged else { return false };
        // The interval runs from the ping, so that a slow answer does not stretch it.
        let client = &self.options.core.client;
        let rest = client.ping_interval - client.pong_timeout + (connection.due - self.now());
        self.enter(id, Stage::Open, rest);
        self.take_pong_as_receipt(id);
        true
    }

    fn send_heartbeat(&mut self, id: SocketId, wire: Wire) {
        match wire.framing {
            Framing::Polled => self.queue_at_home(id, wire.heartbeat(), true),
            _ => self.poller.send_urgent(id, wire.heartbeat()),
        }
    }

    fn handle_timer(&mut self, id: SocketId) {
        let now = self.now();
        if self.max_age_due(id) <= now {
            return self.dismiss_client(id, "max_age");
        }
        if self.wire(id).is_some_and(|it| it.framing == Framing::Polled)
            && self.switch_due(id).is_some_and(|due| due <= now)
        {
            self.stop_awaiting_switch(id);
        }
        let Some(connection) = self.poller.get(id) else { return };
        let deadline = connection.session.deadline(&self.options.core);
        let expired = deadline.is_some_and(|at| at <= self.clock.unix());
        let late = connection.due <= now
            && matches!(connection.stage, Stage::Request | Stage::Greeting | Stage::Pinged);
        if (expired || late || connection.message_due() <= now) && connection.is_read() {
            // What we are waiting for may be in the kernel, behind other sockets' readiness.
            self.read(id);
        }

        let Some(connection) = self.poller.get_mut(id) else { return };
        let (stage, wire, paused) = (connection.stage, connection.wire, connection.is_paused());
        let client = &self.options.core.client;
        let (pong_timeout, wants_pong) = (client.pong_timeout, client.wants_pongs());
        let grace = if wants_pong { pong_timeout } else { client.ping_interval };
        if connection.message_due() <= now {
            match &mut connection.partial {
                Some(partial) if paused => partial.message_due = Some(now + grace),
                _ => return self.close_frame(id, Some(MESSAGE_TIMEOUT), "message_timeout"),
            }
        }
        let is_early = connection.due > now;
        let has_input = connection.partial.as_ref().is_some_and(|it| !it.is_empty());
        match stage {
            _ if is_early => self.arm_timer(id),
            _ if self.is_visitor(id) => self.end_visit(id),
            Stage::Open if wire.framing == Framing::Poll => return self.answer_poll(id, None),
            Stage::Open => {
                self.send_heartbeat(id, wire);
                match wire.has_pongs() && wants_pong {
                    true => self.enter(id, Stage::Pinged, pong_timeout),
                    // A peer that is gone is found when the kernel gives up on these bytes.
                    false => self.enter(id, Stage::Open, self.options.core.client.ping_interval),
                }
            }
            // A Socket.IO client gives up unless it is pinged, so it is pinged even though its last
            // pong is still unread.
            Stage::Pinged if paused && wire.format == Format::SocketIo => {
                self.send_heartbeat(id, wire);
                self.enter(id, stage, grace);
            }
            // A paused socket is not read, so its client cannot be blamed for silence.
            _ if paused && stage != Stage::KeptAlive => self.enter(id, stage, grace),
            Stage::Pinged => self.disconnect(id, &Disconnect::no_pong()),
            Stage::Greeting => self.disconnect(id, &Disconnect::stale()),
            Stage::Request if has_input => {
                let cause = "the request was not complete within limits.handshake_timeout";
                self.refuse(id, &Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", cause));
            }
            _ => self.drop_connection(id, "timeout"),
        }
        if expired && !paused {
            self.drive(id, |session, cx| session.handle_time(cx));
        }
    }
}

const MESSAGE_TIMEOUT: (u16, &str) = (1008, "message timeout");
const TIMERS_PER_TURN: usize = 256;
