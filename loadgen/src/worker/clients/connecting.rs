//! When clients dial, and what they do when a connection fails or ends.

use std::cmp::Reverse;
use std::time::Duration;

use poller::{SocketId, Tick};
use ws_codec::ClientHandshake;

use super::{Clients, Connection};
use crate::clock::Moment;
use crate::plan::Role;
use crate::worker::fault::Fault;
use crate::worker::session::{Greeting, Session};
use crate::worker::tunnel::Tunnel;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Attempt {
    /// When the client set out, before any attempts that failed.
    since: Moment,
    failed: u32,
    moves: u16,
    reason: Reason,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Reason {
    First,
    /// By a storm or by churn.
    Reset,
    /// The other side ended the last connection.
    Break,
}

impl Clients {
    /// How long until a client is due to dial, be reset or time out.
    pub(super) fn next_due(&self) -> Option<Duration> {
        let now = Moment::now();
        let dues = [
            self.connects.due().filter(|_| self.connecting < self.window),
            self.resets.due(),
            self.retries.peek().map(|&Reverse((due, ..))| due),
            (self.connecting > 0).then(|| now + Tick::LENGTH),
        ];
        dues.into_iter().flatten().min().map(|due| due - now)
    }

    /// Resets all that are due before any is dialled again, as a failing balancer would.
    pub(super) fn reset_due(&mut self, now: Moment) {
        while let Some((turn, due)) = self.resets.poll(now) {
            let client = (turn % self.sockets.len() as u64) as u32;
            let socket = self.sockets[client as usize].take();
            let Some(Connection { moves, .. }) = socket.and_then(|id| self.poller.reset(id)) else {
                self.tally.resets_skipped += 1;
                continue;
            };
            self.open -= 1;
            self.connecting += 1;
            let attempt = Attempt { since: due, failed: 0, moves, reason: Reason::Reset };
            self.retries.push(Reverse((due, client, attempt)));
        }
    }

    pub(super) fn dial_due(&mut self, now: Moment) {
        for _ in 0..DIALS_PER_TURN {
            if let Some(&Reverse((due, client, attempt))) = self.retries.peek()
                && due <= now
            {
                self.retries.pop();
                self.dial(client, attempt, now);
            } else if self.connecting < self.window
                && let Some((client, _)) = self.connects.poll(now)
            {
                self.connecting += 1;
                let attempt = Attempt { since: now, failed: 0, moves: 0, reason: Reason::First };
                self.dial(client as u32, attempt, now);
            } else {
                break;
            }
        }
    }

    pub(super) fn establish(
        &mut self,
        id: SocketId,
        Greeting { channels, heartbeat, has_resumed }: Greeting,
        now: Moment,
    ) -> Result<(), Fault> {
        let connection = self.poller.get_mut(id).expect("it was just read");
        let client = connection.client;
        if let Some(channels) = channels {
            let mut needed = self.greeter.directions.channels(self.users.nth(client)).into_iter();
            if let Some(index) = needed.position(|channel| !channels.contains(&channel)) {
                return Err(if index == 0 { Fault::NoOwnChannel } else { Fault::NoSharedChannel });
            }
        }
        let Some(attempt) = connection.attempt.take() else { return Ok(()) };
        self.heartbeat = heartbeat.or(self.heartbeat);
        self.sockets[client as usize] = Some(id);
        self.connecting -= 1;
        self.open += 1;
        let latencies = match (attempt.reason, self.role) {
            (Reason::First, _) => &mut self.tally.connects,
            (Reason::Reset, Role::Storming) => &mut self.tally.storm_reconnects,
            (Reason::Reset, _) => &mut self.tally.churn_reconnects,
            (Reason::Break, _) => &mut self.tally.returns,
        };
        latencies.record(now - attempt.since);
        if attempt.reason == Reason::Break && !has_resumed {
            self.excuse(client, now, Duration::ZERO);
        }
        self.poller.set_paused(id, self.role == Role::Slow);
        Ok(())
    }

    pub(super) fn end(&mut self, id: SocketId, fault: &Fault) {
        let Some(Connection { client, moves, attempt, .. }) = self.poller.reset(id) else { return };
        if let Some(attempt) = attempt {
            return self.retry_or_give_up(client, *attempt, fault);
        }
        self.sockets[client as usize] = None;
        self.open -= 1;
        let cause = self.describe(client, moves, fault);
        if self.role == Role::Slow {
            // A gateway is right to evict a client that does not read.
        } else if self.conduct.comes_back && fault.is_transient() {
            self.tally.breaks.add(cause, 1);
            self.connecting += 1;
            let (since, moves) = (Moment::now(), self.move_on(moves));
            let attempt = Attempt { since, failed: 0, moves, reason: Reason::Break };
            let due = since + RETURN_DELAY_MAX.mul_f64(fastrand::f64());
            self.retries.push(Reverse((due, client, attempt)));
        } else {
            self.tally.drops.add(cause, 1);
        }
    }

    fn dial(&mut self, client: u32, attempt: Attempt, now: Moment) {
        let (user, moves) = (self.users.nth(client), attempt.moves);
        let destination = self.greeter.directions.destination(user, moves).clone();
        let handshake = ClientHandshake::new(fastrand::u128(..).to_ne_bytes());
        let place = self.places.get(client as usize);
        let request = self.greeter.request(user, &destination, place, &handshake);
        let tls = self.tls.clone().zip(destination.server_name.as_deref());
        let tunnel = tls.map(|(config, name)| Tunnel::new(config, name).map(Box::new)).transpose();
        let dialled = tunnel.and_then(|tunnel| {
            let (attempt, session) = (Some(Box::new(attempt)), Session::new(handshake));
            let connection = Connection { client, moves, attempt, tunnel, session };
            let socket = self.greeter.directions.dial(user, destination.address);
            socket.and_then(|socket| self.poller.insert(socket, connection)).map_err(Fault::Dial)
        });
        match dialled {
            Ok(id) => {
                self.poller.set_timer(id, Tick::at(now - self.origin) + ATTEMPT_TIMEOUT);
                self.send(id, request);
                // A real client's request follows its handshake at once.
                self.flush();
            }
            Err(fault) => self.retry_or_give_up(client, attempt, &fault),
        }
    }

    fn retry_or_give_up(&mut self, client: u32, mut attempt: Attempt, fault: &Fault) {
        let cause = self.describe(client, attempt.moves, fault);
        let is_returning = self.conduct.comes_back && attempt.reason != Reason::First;
        attempt.failed += 1;
        let may_pass = fault.is_transient() || (is_returning && fault.is_absence());
        if !may_pass || attempt.failed == ATTEMPTS_MAX {
            self.connecting -= 1;
            return self.tally.failures.add(cause, 1);
        }
        if is_returning {
            attempt.moves = self.move_on(attempt.moves);
        }
        self.tally.retries.add(cause, 1);
        let backoff = (BACKOFF_STEP * attempt.failed).mul_f64(0.5 + fastrand::f64());
        self.retries.push(Reverse((Moment::now() + backoff, client, attempt)));
    }

    fn move_on(&self, moves: u16) -> u16 {
        moves.wrapping_add(self.greeter.directions.may_move.into())
    }

    fn describe(&self, client: u32, moves: u16, fault: &Fault) -> String {
        let directions = &self.greeter.directions;
        let host = directions.destination(self.users.nth(client), moves).host();
        match fault.is_about_sign_in() {
            true => format!("{host}: {fault} (check {})", directions.sign_in.flags()),
            false => format!("{host}: {fault}"),
        }
    }
}

/// A few milliseconds of work, so that answers are read and timed while a storm is dialled.
const DIALS_PER_TURN: usize = 64;
/// Long enough for a SYN that met a full backlog to be sent three more times.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// Together these keep a refused client trying for about 20 seconds.
const ATTEMPTS_MAX: u32 = 10;
const BACKOFF_STEP: Duration = Duration::from_millis(450);
/// A client that loses its connection waits a random part of this.
const RETURN_DELAY_MAX: Duration = Duration::from_secs(1);
