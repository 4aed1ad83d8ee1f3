//! A worker's loop: connects its clients when they are due, reads them, and keeps the tally.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use poller::{Epoll, Flushed, Poller, Received, SocketId, Tick};
use rustls::ClientConfig;
use ws_codec::ClientHandshake;

use super::fault::Fault;
use super::ledger::{Arrival, Ledger};
use super::messages::Assignment;
use super::pace::Pace;
use super::session::{Heard, Session};
use super::tunnel::Tunnel;
use crate::clock::Moment;
use crate::event::Stamp;
use crate::plan::Role;
use crate::tally::Tally;
use crate::tls::Trust;

/// Clients are numbered from zero within the worker.
pub struct Clients {
    assignment: Assignment,
    tls: Option<Arc<ClientConfig>>,
    poller: Poller<Epoll, Connection>,
    /// Each client's socket, from its `connect` push on.
    sockets: Vec<Option<SocketId>>,
    open: u32,
    /// Clients with an attempt under way or waiting in `retries`.
    connecting: u32,
    retries: BinaryHeap<Reverse<(Moment, u32, Attempt)>>,
    connects: Pace,
    reconnects: Pace,
    personal: Ledger,
    broadcast: Ledger,
    tally: Tally,
    origin: Moment,
    /// When the input that has kept the loop busy since was first seen.
    busy_since: Option<Moment>,
    buffer: Box<[u8]>,
    /// What one read held, once decrypted.
    plain: Vec<u8>,
    heard: Vec<Heard>,
}

struct Connection {
    client: u32,
    /// Present until the `connect` push.
    attempt: Option<Box<Attempt>>,
    tunnel: Option<Tunnel>,
    session: Session,
}

const _: () = assert!(size_of::<Connection>() <= 40);

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
struct Attempt {
    /// When the client set out, before any attempts that failed.
    since: Moment,
    failed: u32,
    is_reconnect: bool,
}

impl Clients {
    pub fn new(epoll: Epoll, assignment: Assignment) -> anyhow::Result<Self> {
        let count = assignment.users.count as usize;
        let tls = assignment.directions.trust.as_ref().map(Trust::client_config).transpose()?;
        Ok(Self {
            assignment,
            tls: tls.map(Arc::new),
            poller: Poller::new(epoll),
            sockets: vec![None; count],
            open: 0,
            connecting: 0,
            retries: BinaryHeap::new(),
            connects: Pace::default(),
            reconnects: Pace::default(),
            personal: Ledger::new(count),
            broadcast: Ledger::new(count),
            tally: Tally::default(),
            origin: Moment::now(),
            busy_since: None,
            buffer: vec![0; READ_BYTES].into(),
            plain: Vec::new(),
            heard: Vec::new(),
        })
    }

    pub fn connect(&mut self, pace: Pace) {
        self.connects = pace;
    }

    pub fn reconnect(&mut self, pace: Pace) {
        self.reconnects = pace;
    }

    pub fn open(&self) -> u32 {
        self.open
    }

    pub fn take_tally(&mut self) -> Tally {
        mem::take(&mut self.tally)
    }

    pub fn turn(&mut self, may_sleep: bool) -> io::Result<()> {
        self.poller.wait(if may_sleep { self.timeout() } else { Some(Duration::ZERO) })?;
        let now = Moment::now();
        self.read_all(now);
        while let Some(id) = self.poller.poll_timer(Tick::at(now - self.origin)) {
            if self.poller.get(id).is_some_and(|connection| connection.attempt.is_some()) {
                self.end(id, &Fault::TimedOut);
            }
        }
        self.reset_due(now);
        self.dial_due(now);

        let mut outcomes = Vec::new();
        self.poller.flush(&mut outcomes);
        for (id, outcome) in outcomes {
            if let Flushed::Failed(kind) = outcome {
                // A close frame that came before the break says more than the break does.
                self.read(id);
                self.end(id, &Fault::Socket(kind));
            }
        }
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        let now = Moment::now();
        let dues = [
            self.connects.due().filter(|_| self.connecting < self.assignment.window),
            self.reconnects.due(),
            self.retries.peek().map(|&Reverse((due, ..))| due),
            (self.connecting > 0).then(|| now + Tick::LENGTH),
        ];
        dues.into_iter().flatten().min().map(|due| due - now)
    }

    fn read_all(&mut self, now: Moment) {
        let readable = self.poller.readable_count();
        for _ in 0..readable {
            let Some(id) = self.poller.poll_readable() else { break };
            self.read(id);
        }
        if readable > 0 && self.assignment.role == Role::Measured {
            self.busy_since.get_or_insert(now);
        }
        let caught_up = readable < READY_SUGGESTING_MORE && self.poller.readable_count() == 0;
        if let Some(since) = self.busy_since.take_if(|_| caught_up) {
            self.tally.read_lag.record(since.elapsed());
        }
    }

    fn read(&mut self, id: SocketId) {
        let length = match self.poller.receive(id, &mut self.buffer) {
            Received::Bytes(length) => length,
            Received::Nothing => return,
            Received::Closed => return self.end(id, &Fault::Ended),
            Received::Failed(kind) => return self.end(id, &Fault::Socket(kind)),
        };
        let now = Moment::now();
        let connection = self.poller.get_mut(id).expect("it was just read");
        let (client, mut heard) = (connection.client, mem::take(&mut self.heard));
        let input = &mut self.buffer[..length];
        let outcome = match &mut connection.tunnel {
            None => connection.session.handle_input(input, &mut heard),
            Some(tunnel) => {
                self.plain.clear();
                let opened = tunnel.handle_input(input, &mut self.plain);
                let outcome = connection.session.handle_input(&mut self.plain, &mut heard);
                // The handshake may have its next step to take.
                self.send(id, Vec::new());
                outcome.and(opened)
            }
        };
        for message in heard.drain(..) {
            match message {
                Heard::Connect => self.establish(id, now),
                Heard::Event(stamp) => self.account(client, stamp, now),
                Heard::Resync => self.tally.resyncs += 1,
                Heard::Ping(_) if self.poller.unsent_bytes(id) > UNSENT_BYTES_MAX => {}
                Heard::Ping(pong) => self.send(id, pong),
                Heard::Nonsense => self.tally.unexpected += 1,
            }
        }
        self.heard = heard;
        if let Err(fault) = outcome {
            self.end(id, &fault);
        }
    }

    fn send(&mut self, id: SocketId, plain: Vec<u8>) {
        let bytes = match self.poller.get_mut(id).and_then(|it| it.tunnel.as_mut()) {
            Some(tunnel) => tunnel.seal(&plain),
            None => plain,
        };
        if !bytes.is_empty() {
            self.poller.send(id, bytes.into());
        }
    }

    fn establish(&mut self, id: SocketId, now: Moment) {
        let connection = self.poller.get_mut(id).expect("it was just read");
        let Some(attempt) = connection.attempt.take() else { return };
        self.sockets[connection.client as usize] = Some(id);
        self.connecting -= 1;
        self.open += 1;
        let latencies = match self.assignment.role {
            Role::Storming if attempt.is_reconnect => &mut self.tally.storm_reconnects,
            Role::Churning if attempt.is_reconnect => &mut self.tally.churn_reconnects,
            _ => &mut self.tally.connects,
        };
        latencies.record(now - attempt.since);
        self.poller.set_paused(id, self.assignment.role == Role::Slow);
    }

    fn account(&mut self, client: u32, stamp: Stamp, now: Moment) {
        let (ledger, arrivals) = match stamp.to {
            Some(user) if user != self.user(client) => return self.tally.unexpected += 1,
            _ if self.assignment.role != Role::Measured => return,
            Some(_) => (&mut self.personal, &mut self.tally.personal),
            None => (&mut self.broadcast, &mut self.tally.broadcast),
        };
        match ledger.record(client, stamp.seq) {
            Arrival::Duplicate => return arrivals.duplicated += 1,
            Arrival::Reordered => arrivals.reordered += 1,
            Arrival::InOrder => {}
        }
        arrivals.latencies.record(now - stamp.due);
    }

    /// Resets all that are due before any is dialled again, as a failing balancer would.
    fn reset_due(&mut self, now: Moment) {
        while let Some((turn, due)) = self.reconnects.poll(now) {
            let client = (turn % self.sockets.len() as u64) as u32;
            let Some(id) = self.sockets[client as usize].take() else {
                self.tally.churn_skipped += u64::from(self.assignment.role == Role::Churning);
                continue;
            };
            self.poller.reset(id);
            self.open -= 1;
            self.connecting += 1;
            let attempt = Attempt { since: due, failed: 0, is_reconnect: true };
            self.retries.push(Reverse((due, client, attempt)));
        }
    }

    fn dial_due(&mut self, now: Moment) {
        for _ in 0..DIALS_PER_TURN {
            if let Some(&Reverse((due, client, attempt))) = self.retries.peek()
                && due <= now
            {
                self.retries.pop();
                self.dial(client, attempt, now);
            } else if self.connecting < self.assignment.window
                && let Some((client, _)) = self.connects.poll(now)
            {
                self.connecting += 1;
                self.dial(
                    client as u32,
                    Attempt { since: now, failed: 0, is_reconnect: false },
                    now,
                );
            } else {
                break;
            }
        }
    }

    fn dial(&mut self, client: u32, attempt: Attempt, now: Moment) {
        let (user, directions) = (self.user(client), &self.assignment.directions);
        let handshake = ClientHandshake::new(fastrand::u128(..).to_ne_bytes());
        let session = Session::new(handshake);
        let tls = self.tls.clone().zip(directions.destination(user).server_name.as_deref());
        let tunnel = tls.map(|(config, name)| Tunnel::new(config, name)).transpose();
        let dialled = tunnel.and_then(|tunnel| {
            let connection =
                Connection { client, attempt: Some(Box::new(attempt)), tunnel, session };
            let socket = directions.dial(user).map_err(Fault::Dial)?;
            self.poller.insert(socket, connection).map_err(Fault::Dial)
        });
        match dialled {
            Ok(id) => {
                let request = directions.request(user, &handshake);
                self.send(id, request);
                self.poller.set_timer(id, Tick::at(now - self.origin) + ATTEMPT_TIMEOUT);
            }
            Err(fault) => self.retry_or_give_up(client, attempt, &fault),
        }
    }

    fn end(&mut self, id: SocketId, fault: &Fault) {
        let Some(Connection { client, attempt, .. }) = self.poller.reset(id) else { return };
        if let Some(attempt) = attempt {
            return self.retry_or_give_up(client, *attempt, fault);
        }
        self.sockets[client as usize] = None;
        self.open -= 1;
        // A gateway is right to evict a client that does not read.
        if self.assignment.role != Role::Slow {
            self.tally.drops.add(self.describe(client, fault), 1);
        }
    }

    fn retry_or_give_up(&mut self, client: u32, mut attempt: Attempt, fault: &Fault) {
        let cause = self.describe(client, fault);
        attempt.failed += 1;
        if !fault.is_transient() || attempt.failed == ATTEMPTS_MAX {
            self.connecting -= 1;
            return self.tally.failures.add(cause, 1);
        }
        self.tally.retries.add(cause, 1);
        let backoff = (BACKOFF_STEP * attempt.failed).mul_f64(0.5 + fastrand::f64());
        self.retries.push(Reverse((Moment::now() + backoff, client, attempt)));
    }

    fn describe(&self, client: u32, fault: &Fault) -> String {
        format!("{}: {fault}", self.assignment.directions.destination(self.user(client)).host)
    }

    fn user(&self, client: u32) -> u32 {
        self.assignment.users.nth(client)
    }
}

/// A socket that closed in the ordinary way would hold its port for a minute in TIME_WAIT.
impl Drop for Clients {
    fn drop(&mut self) {
        for slot in 0..self.poller.slots_end() {
            if let Some(id) = self.poller.occupant(slot) {
                self.poller.reset(id);
            }
        }
    }
}

const READ_BYTES: usize = 64 << 10;
/// A wait reports a few hundred sockets at most. One with this many may have left some behind.
const READY_SUGGESTING_MORE: usize = 128;
/// A few milliseconds of work, so that answers are read and timed while a storm is dialled.
const DIALS_PER_TURN: usize = 64;
/// A server that pings and does not read gets no more pongs than this.
const UNSENT_BYTES_MAX: usize = 4096;
/// Long enough for a SYN that met a full backlog to be sent three more times.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// Together these keep a refused client trying for about 20 seconds.
const ATTEMPTS_MAX: u32 = 10;
const BACKOFF_STEP: Duration = Duration::from_millis(450);
