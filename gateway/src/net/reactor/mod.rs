//! The loop that owns client sockets: one per core, and it never blocks.
//!
//! [`Reactor::turn`] is given the time, and reaches the world only through a [`Network`] and
//! [`Helpers`], so a simulation runs the very same code. Each kind of work has a budget per turn,
//! and what is left waits for the next, so that none starves another.

mod admission;
mod clock;
mod closing;
mod connection;
mod delivery;
mod fairness;
mod fanout;
mod handover;
mod handshake;
mod held;
mod input;
mod mail;
mod naps;
mod payloads;
mod polling;
mod polls;
mod receipts;
mod replies;
mod saved;
mod sessions;
mod strangers;
mod sweep;
mod timers;

use std::cell::LazyCell;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use clock::Clock;
pub use clock::Now;
use connection::{Connection, Stage};
use doorbell_core::hub::{ConnectionId, Rosters};
use doorbell_core::options::Current;
use doorbell_core::session::{Effect, Services, Shared};
use doorbell_wire::Wire;
use fairness::Fairness;
use fanout::Fanouts;
use handover::Phase;
pub use handover::{Packed, SOCKETS_PER_BATCH};
#[cfg(test)]
pub use mail::Step;
pub use mail::{Helpers, Mail, Mailbox, Task, Work};
use naps::Naps;
use poller::{Flushed, Network, Output, Poller, SocketId, Tick};
use polls::Polls;
use receipts::Receipts;
use strangers::Strangers;
use sweep::Sweeps;

use super::edge::Edge;
use super::{Handles, Metrics, Options};

pub struct Reactor<N: Network> {
    index: usize,
    shared: Arc<Shared>,
    services: Arc<dyn Services>,
    metrics: Arc<Metrics>,
    current_options: Current<Options>,
    /// The options in force for this turn.
    options: Arc<Options>,
    poller: Poller<Edge<N>, Connection>,
    mailbox: Arc<Mailbox>,
    helpers: Box<dyn Helpers>,
    clock: Clock,
    phase: Phase,
    rosters: Rosters,
    fanouts: Fanouts,
    sweeps: Sweeps,
    fairness: Fairness,
    naps: Naps,
    polls: Polls,
    polling: polling::Polling,
    held: held::Held,
    receipts: Receipts,
    strangers: Strangers,
    replies: Vec<replies::Unsent>,
    /// By slot: when a client reaches `client.max_age`. It stays empty while that is not set.
    max_age_dues: Vec<Tick>,
    reported: Reported,
    /// Events queued in this turn, to be added to the metric in one step.
    delivered: u64,
    /// Jobs that the pool has not taken yet. A connection has at most `client.concurrency` of them.
    waiting_work: VecDeque<(u64, Work)>,
    /// Jobs and tasks that have not been answered yet.
    steps_awaited: usize,
    /// Whether this reactor was behind at the end of the last turn.
    overloaded: bool,
    /// Accepting is to be tried again at the next tick.
    accept_deferred: bool,
    /// A budget ran out, so the next turn should not wait.
    unfinished: bool,
    scratch: Scratch,
}

/// This reactor's share of the process's metrics, as last added to them.
#[derive(Clone, Copy, Default, PartialEq)]
struct Reported {
    output: Output,
    mail: usize,
    waiting_work: usize,
}

/// Memory that each connection borrows in its turn, instead of having its own.
#[derive(Default)]
struct Scratch {
    read_buffer: Vec<u8>,
    mail: VecDeque<Mail>,
    effects: Vec<Effect>,
    flushed: Vec<(SocketId, Flushed)>,
}

impl<N: Network> Reactor<N> {
    pub fn new(
        index: usize,
        Handles { shared, services, options, metrics }: Handles,
        network: Edge<N>,
        mailbox: Arc<Mailbox>,
        helpers: Box<dyn Helpers>,
    ) -> Self {
        Self {
            index,
            shared,
            services,
            metrics,
            options: options.get(),
            current_options: options,
            poller: Poller::new(network),
            mailbox,
            helpers,
            clock: Clock::default(),
            phase: Phase::Serving,
            max_age_dues: Vec::new(),
            steps_awaited: 0,
            rosters: Rosters::default(),
            fanouts: Fanouts::default(),
            sweeps: Sweeps::default(),
            fairness: Fairness::default(),
            naps: Naps::default(),
            polls: Polls::default(),
            polling: Default::default(),
            held: Default::default(),
            receipts: Receipts::default(),
            strangers: Strangers::default(),
            replies: Vec::new(),
            reported: Reported::default(),
            delivered: 0,
            waiting_work: VecDeque::new(),
            overloaded: false,
            accept_deferred: false,
            unfinished: false,
            scratch: Scratch { read_buffer: vec![0; READ_BYTES], ..Scratch::default() },
        }
    }

    /// How long the thread should look at no socket before it waits, if at all. Mail must wake it.
    pub fn nap(&mut self) -> Option<Duration> {
        let is_idle = self.naps.take(self.now()) && !self.has_work();
        (is_idle && self.mailbox.may_sleep()).then_some(Naps::LENGTH)
    }

    /// Sleeps until there is something to do, or the next tick.
    pub fn wait(&mut self) -> io::Result<()> {
        let busy = self.has_work() || !self.mailbox.may_sleep();
        self.poller.wait(Some(if busy { Duration::ZERO } else { self.clock.until_next_tick() }))
    }

    /// Whether another turn would find something to do, with no new readiness and no time passing.
    pub fn has_work(&self) -> bool {
        self.unfinished || self.has_parked() || self.poller.has_work() || self.mailbox.depth() > 0
    }

    pub fn turn(&mut self, now: Now) {
        let passed = self.clock.advance(now);
        self.options = self.current_options.get();
        self.unfinished = false;
        self.naps.pass(passed);

        self.read_mail();
        self.resume_parked();
        self.read_sockets();
        if self.is_settling() {
            self.poller.defer_accept();
        } else {
            self.accept(passed);
            // Timers come after reads, so that an answer that has arrived beats its deadline.
            self.fire_timers();
            self.sweep(passed);
            if !passed.is_zero() {
                self.notice_lost_nodes();
            }
        }
        // For what the requests that were just read have published.
        self.read_mail();
        self.fan_out(passed);
        if !self.waiting_work.is_empty() {
            self.helpers.compute(&mut self.waiting_work);
        }
        self.answer_polls();
        self.ping_for_receipts();
        self.flush();
        self.release_replies();
        self.send_relays();
        self.update_overload();
        self.report();
    }

    /// Handles mail until a turn's worth of writes is queued. Many events for the same few sockets
    /// make few writes, so more of such mail fits in a turn.
    fn read_mail(&mut self) {
        let mut mail = mem::take(&mut self.scratch.mail);
        let unsent_max = self.poller.output().unsent + MAIL_BYTES_PER_TURN;
        for _ in 0..MAIL_BATCHES_PER_TURN {
            self.mailbox.take(MAIL_BATCH, &mut mail);
            let (is_last, now) = (mail.len() < MAIL_BATCH, LazyCell::new(Instant::now));
            while let Some(item) = mail.pop_front() {
                match item {
                    Mail::Delivery(delivery) => self.handle_delivery(delivery, mail.front(), *now),
                    Mail::Step(id, step) => self.handle_step(id, *step),
                    Mail::Response(id, response) => self.handle_response(id, &response),
                }
            }
            let has_enough = self.poller.unflushed_count() >= MAIL_BATCH;
            if is_last || has_enough || self.poller.output().unsent >= unsent_max {
                break;
            }
        }
        self.scratch.mail = mail;
    }

    fn read_sockets(&mut self) {
        for _ in 0..self.poller.readable_count() {
            let Some(id) = self.poller.poll_readable() else { break };
            if !self.postpone(id) {
                self.read(id);
            }
        }
    }

    fn flush(&mut self) {
        let mut flushed = mem::take(&mut self.scratch.flushed);
        self.poller.flush(&mut flushed);
        for (id, outcome) in flushed.drain(..) {
            match outcome {
                Flushed::Blocked { waiting_bytes } => self.handle_blocked(id, waiting_bytes),
                Flushed::CaughtUp => self.handle_caught_up(id),
                Flushed::Failed(_) => self.drop_connection(id, "reset"),
            }
        }
        self.scratch.flushed = flushed;
    }

    fn report(&mut self) {
        let (output, mail) = (self.poller.output(), self.mailbox.depth());
        let new = Reported { output, mail, waiting_work: self.waiting_work.len() };
        let old = mem::replace(&mut self.reported, new);
        // An event for a polled session is in no socket's output.
        if old == new && self.delivered == 0 {
            return;
        }
        let metrics = &self.metrics;
        metrics.delivered.inc_by(mem::take(&mut self.delivered));
        metrics.output_written_bytes.inc_by(new.output.written - old.output.written);
        metrics.output_dropped_bytes.inc_by(new.output.dropped - old.output.dropped);
        metrics.output_unsent_bytes.inc_by(new.output.unsent as i64 - old.output.unsent as i64);
        metrics.mailbox_depth.inc_by(new.mail as i64 - old.mail as i64);
        metrics.jobs_waiting.inc_by(new.waiting_work as i64 - old.waiting_work as i64);
    }

    fn count_refusal(&self, reason: &'static str) {
        doorbell_core::metrics::count(&self.shared.metrics.refused, reason);
    }

    fn stage(&self, id: SocketId) -> Option<Stage> {
        self.poller.get(id).map(|connection| connection.stage)
    }

    fn is_live(&self, id: SocketId) -> bool {
        self.stage(id).is_some_and(Stage::is_live)
    }

    fn wire(&self, id: SocketId) -> Option<Wire> {
        self.poller.get(id).map(|connection| connection.wire)
    }

    fn now(&self) -> Tick {
        self.clock.tick()
    }

    fn connection_id(&self, socket: SocketId) -> ConnectionId {
        ConnectionId::new(self.index, socket)
    }
}

/// Removes a socket from a table that is usually small, and shrinks the table after a burst.
fn take_out<T>(table: &mut HashMap<SocketId, T>, id: SocketId) -> Option<T> {
    // Most of these tables are empty, and then the id need not be hashed.
    let entry = (!table.is_empty()).then(|| table.remove(&id))??;
    if table.len() * 8 < table.capacity() {
        table.shrink_to(TABLE_ROOM_MIN);
    }
    Some(entry)
}

const TABLE_ROOM_MIN: usize = 64;
/// One socket's share of a turn. It holds the largest usual head or message whole.
const READ_BYTES: usize = 64 * 1024;
/// These keep a turn to milliseconds: a write costs the kernel about ten microseconds.
const MAIL_BATCH: usize = 256;
const MAIL_BATCHES_PER_TURN: usize = 32;
const MAIL_BYTES_PER_TURN: usize = 1 << 20;
