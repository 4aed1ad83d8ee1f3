//! A worker's loop: reads its clients, answers for them, and keeps the tally.

mod connecting;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use poller::{Epoll, Flushed, Poller, Received, SocketId, Tick};
use rustls::ClientConfig;
use ws_codec::Opcode;

use self::connecting::Attempt;
use super::fault::Fault;
use super::greeter::Greeter;
use super::ledger::{Arrival, Ledger};
use super::messages::{Assignment, Sent, Users};
use super::pace::Pace;
use super::postman::Postman;
use super::session::{Heard, Listener, Place, Session, frame};
use super::tunnel::Tunnel;
use crate::clock::Moment;
use crate::event::Stamp;
use crate::plan::{Conduct, Role};
use crate::protocol::Protocol;
use crate::tally::Tally;

/// Clients are numbered from zero within the worker.
pub struct Clients {
    pub tally: Tally,
    /// The interval that a gateway has named.
    pub heartbeat: Option<Duration>,
    role: Role,
    users: Users,
    window: u32,
    conduct: Conduct,
    greeter: Greeter,
    postman: Option<Postman>,
    tls: Option<Arc<ClientConfig>>,
    poller: Poller<Epoll, Connection>,
    /// Each client's socket, from its `connect` push on.
    sockets: Vec<Option<SocketId>>,
    /// Empty unless clients come back after a break.
    places: Vec<Place>,
    open: u32,
    /// Clients with an attempt under way or waiting in `retries`.
    connecting: u32,
    retries: BinaryHeap<Reverse<(Moment, u32, Attempt)>>,
    connects: Pace,
    resets: Pace,
    personal: Ledger,
    broadcast: Ledger,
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
    /// How often the client has moved on to another gateway.
    moves: u16,
    /// Present until the `connect` push.
    attempt: Option<Box<Attempt>>,
    tunnel: Option<Box<Tunnel>>,
    session: Session,
}

const _: () = assert!(size_of::<Connection>() <= 40);

impl Clients {
    pub fn new(epoll: Epoll, assignment: Assignment) -> anyhow::Result<Self> {
        let Assignment { role, users, window, directions } = assignment;
        let (count, conduct) = (users.count as usize, directions.conduct);
        let has_tls = directions.destinations.iter().any(|it| it.server_name.is_some());
        let posts = conduct.sends_receipts && conduct.protocol == Protocol::Sse;
        Ok(Self {
            tally: Tally::default(),
            heartbeat: None,
            role,
            users,
            window,
            conduct,
            postman: posts.then(|| Postman::start(&directions.trust)).transpose()?,
            tls: has_tls.then(|| directions.trust.client_config().map(Arc::new)).transpose()?,
            greeter: Greeter::new(directions),
            poller: Poller::new(epoll),
            sockets: vec![None; count],
            places: vec![Place::default(); if conduct.comes_back { count } else { 0 }],
            open: 0,
            connecting: 0,
            retries: BinaryHeap::new(),
            connects: Pace::default(),
            resets: Pace::default(),
            personal: Ledger::new(count),
            broadcast: Ledger::new(count),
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
        self.resets = pace;
    }

    pub fn open(&self) -> u32 {
        self.open
    }

    pub fn epoll(&self) -> &Epoll {
        self.poller.network()
    }

    pub fn take_tally(&mut self) -> Tally {
        if let Some(postman) = &self.postman {
            let (failures, late) = postman.take_faults();
            self.tally.receipt_failures += &failures;
            self.tally.receipts_late += late;
        }
        mem::take(&mut self.tally)
    }

    /// Counts the events that clients have missed, and were told that they might have.
    pub fn settle(&mut self, sent: &Sent) {
        self.tally.personal.missed +=
            self.personal.excused(|client| sent.personal[client as usize]);
        self.tally.broadcast.missed += self.broadcast.excused(|_| sent.broadcasts);
    }

    /// Closes every connection as a browser would, so that no gateway counts it as broken.
    pub fn leave(mut self) {
        let sockets: Vec<_> = self.sockets.iter().flatten().copied().collect();
        for id in sockets {
            if self.conduct.protocol != Protocol::Sse {
                self.send(id, frame(Opcode::Close, &[]));
            }
            self.flush();
            self.poller.close(id);
        }
    }

    /// Does what is due, after sleeping for up to `patience` if nothing is.
    pub fn turn(&mut self, patience: Option<Duration>) -> io::Result<()> {
        self.poller.wait(self.next_due().into_iter().chain(patience).min())?;
        let now = Moment::now();
        self.read_all(now);
        while let Some(id) = self.poller.poll_timer(Tick::at(now - self.origin)) {
            if self.poller.get(id).is_some_and(|connection| connection.attempt.is_some()) {
                self.end(id, &Fault::TimedOut);
            }
        }
        self.reset_due(now);
        self.dial_due(now);
        self.flush();
        Ok(())
    }

    fn flush(&mut self) {
        let mut outcomes = Vec::new();
        self.poller.flush(&mut outcomes);
        for (id, outcome) in outcomes {
            if let Flushed::Failed(kind) = outcome {
                // A close frame that came before the break says more than the break does.
                self.read(id, Some(Fault::Socket(kind)));
            }
        }
    }

    fn read_all(&mut self, now: Moment) {
        let readable = self.poller.readable_count();
        for _ in 0..readable {
            let Some(id) = self.poller.poll_readable() else { break };
            self.read(id, None);
        }
        if readable > 0 && self.role == Role::Measured {
            self.busy_since.get_or_insert(now);
        }
        let caught_up = readable < READY_SUGGESTING_MORE && self.poller.readable_count() == 0;
        if let Some(since) = self.busy_since.take_if(|_| caught_up) {
            self.tally.read_lag.record(since.elapsed());
        }
    }

    /// `broken` is how a write has failed, if one has.
    fn read(&mut self, id: SocketId, broken: Option<Fault>) {
        let fault = match self.poller.receive(id, &mut self.buffer) {
            Received::Bytes(length) => self.handle_input(id, length).err().or(broken),
            Received::Nothing => broken,
            Received::Closed => broken.or(Some(Fault::Ended)),
            Received::Failed(kind) => broken.or(Some(Fault::Socket(kind))),
        };
        fault.inspect(|fault| self.end(id, fault));
    }

    fn handle_input(&mut self, id: SocketId, length: usize) -> Result<(), Fault> {
        let now = Moment::now();
        let connection = self.poller.get_mut(id).expect("it was just read");
        let (client, moves) = (connection.client, connection.moves);
        let (mut heard, input) = (mem::take(&mut self.heard), &mut self.buffer[..length]);
        let Conduct { protocol, sends_receipts, .. } = self.conduct;
        let place = self.places.get_mut(client as usize);
        let listener = &mut Listener { protocol, sends_receipts, place, heard: &mut heard };
        let outcome = match &mut connection.tunnel {
            None => connection.session.handle_input(input, listener),
            Some(tunnel) => {
                self.plain.clear();
                let opened = tunnel.handle_input(input, &mut self.plain);
                let outcome = connection.session.handle_input(&mut self.plain, listener);
                // The handshake may have its next step to take.
                self.send(id, Vec::new());
                outcome.and(opened)
            }
        };
        let user = self.users.nth(client);
        for message in heard.drain(..) {
            match message {
                Heard::Opened(heartbeat) => {
                    self.heartbeat = heartbeat.or(self.heartbeat);
                    let hello = self.greeter.hello(user, self.places.get(client as usize));
                    self.send(id, hello);
                }
                Heard::Connect(greeting) => self.establish(id, greeting, now)?,
                Heard::Event(stamp) => self.account(client, stamp, now),
                Heard::Resync(reason) => {
                    // One about resuming tells of the break alone.
                    let lately =
                        if reason == "history" { Duration::ZERO } else { RESYNC_DELAY_MAX };
                    self.tally.resyncs.add(reason, 1);
                    self.excuse(client, now, lately);
                }
                Heard::Ping(_) if self.poller.unsent_bytes(id) > UNSENT_BYTES_MAX => {}
                Heard::Ping(pong) => {
                    self.tally.pings += 1;
                    self.send(id, pong);
                }
                Heard::Receipt(_) if self.poller.unsent_bytes(id) > UNSENT_BYTES_MAX => {
                    self.tally.receipt_failures.add("the gateway does not read".into(), 1);
                }
                Heard::Receipt(frame) => {
                    self.tally.receipts += 1;
                    self.send(id, frame);
                }
                Heard::ReceiptToPost(event) => {
                    self.tally.receipts += 1;
                    let credentials = self.greeter.credentials(user);
                    let destination = self.greeter.directions.destination(user, moves);
                    let postman = self.postman.as_ref().expect("these clients have one");
                    postman.post(destination, credentials, event);
                }
                Heard::Nonsense => self.tally.unexpected += 1,
            }
        }
        self.heard = heard;
        outcome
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

    fn account(&mut self, client: u32, stamp: Stamp, now: Moment) {
        let (ledger, arrivals) = match stamp.to {
            Some(user) if user != self.users.nth(client) => return self.tally.unexpected += 1,
            _ if self.role != Role::Measured => return,
            Some(_) => (&mut self.personal, &mut self.tally.personal),
            None => (&mut self.broadcast, &mut self.tally.broadcast),
        };
        match ledger.record(client, stamp.seq, now) {
            Arrival::Duplicate => return arrivals.duplicated += 1,
            Arrival::Reordered => arrivals.reordered += 1,
            Arrival::InOrder => {}
        }
        arrivals.latencies.record(now - stamp.due);
    }

    /// Notes that a client has been told to read its state again.
    fn excuse(&mut self, client: u32, now: Moment, lately: Duration) {
        if self.conduct.comes_back && self.role == Role::Measured {
            self.personal.excuse(client, now, lately);
            self.broadcast.excuse(client, now, lately);
        }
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

/// A node may deliver later events before it finds that it has lost one, and tells its clients at a pace.
const RESYNC_DELAY_MAX: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 256 << 10;
/// A wait reports a few hundred sockets at most. One with this many may have left some behind.
const READY_SUGGESTING_MORE: usize = 128;
/// No more answers are queued for a server that does not read.
const UNSENT_BYTES_MAX: usize = 256 << 10;
