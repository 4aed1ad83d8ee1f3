//! The sockets of one thread, and what is remembered about each between reports.

mod handover;
mod output;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::IpAddr;
use std::time::Duration;

pub use output::{Flushed, Output};

use crate::backlog::{BacklogId, Backlogs};
use crate::network::{Network, Readiness};
use crate::slots::{Slots, SocketId};
use crate::tick::Tick;
use crate::wheel::Wheel;

/// Sockets, each with a `T` of the caller's.
///
/// A turn of the caller's loop is [`wait`](Self::wait), then any of [`accept`](Self::accept),
/// [`poll_readable`](Self::poll_readable) and [`poll_timer`](Self::poll_timer) for as long as its
/// budget lasts, then [`flush`](Self::flush). Readiness that a turn leaves unused is remembered.
/// A call with the id of a closed socket does nothing.
pub struct Poller<N: Network, T> {
    network: N,
    slots: Slots<Entry<N::Socket, T>>,
    wheel: Wheel,
    /// Listeners that may have connections queued, in the order of their turns.
    acceptable: VecDeque<usize>,
    /// Sockets that may have bytes to read, in the order of their turns.
    readable: VecDeque<SocketId>,
    /// Sockets whose peer has gone. They join `readable` a few per turn, so that a mass reset does
    /// not stand between a live peer and its answer.
    departed: VecDeque<SocketId>,
    /// Sockets that another process has taken over. A few are released each turn.
    disowned: Vec<N::Socket>,
    /// Sockets that came from another process, and that the network does not report yet.
    unwatched: Vec<SocketId>,
    /// Sockets for the next flush to look at.
    unflushed: Vec<SocketId>,
    output: Output,
    backlogs: Backlogs,
    reports: Vec<Readiness>,
    results: Vec<io::Result<usize>>,
}

struct Entry<S, T> {
    socket: S,
    flags: Flags,
    /// The socket's queue of unsent bytes. It has none while there is nothing to send.
    backlog: BacklogId,
    state: T,
}

impl<N: Network, T> Poller<N, T> {
    /// A poller with no socket yet.
    pub fn new(network: N) -> Self {
        Self {
            acceptable: (0..network.listeners()).collect(),
            network,
            slots: Slots::new(),
            wheel: Wheel::new(),
            readable: VecDeque::new(),
            departed: VecDeque::new(),
            disowned: Vec::new(),
            unwatched: Vec::new(),
            unflushed: Vec::new(),
            output: Output::default(),
            backlogs: Backlogs::default(),
            reports: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Collects readiness. Blocks for up to `timeout`, unless there is work left from before.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.watch_adopted();
        let timeout = if self.has_work() { Some(Duration::ZERO) } else { timeout };
        let mut reports = mem::take(&mut self.reports);
        self.network.wait(timeout, &mut reports)?;
        for report in reports.drain(..) {
            self.remember(report);
        }
        self.reports = reports;

        for id in self.departed.drain(..self.departed.len().min(DEPARTURES_PER_TURN)) {
            let Some(entry) = self.slots.get_mut(id) else { continue };
            entry.flags.set(Flags::READABLE, true);
            entry.enqueue_if_readable(id, &mut self.readable);
        }
        if self.departed.is_empty() {
            self.departed.shrink_to(DEPARTURES_PER_TURN);
        }
        let kept = self.disowned.len().saturating_sub(DEPARTURES_PER_TURN);
        self.disowned.drain(kept..).for_each(|socket| self.network.release(socket));
        Ok(())
    }

    /// Whether there is something to accept, read or flush without waiting.
    pub fn has_work(&self) -> bool {
        let idle =
            self.readable.is_empty() && self.departed.is_empty() && self.unflushed.is_empty();
        !idle || !self.disowned.is_empty() || !self.unwatched.is_empty() || self.may_accept()
    }

    /// Whether a listener may have a connection queued.
    pub fn may_accept(&self) -> bool {
        !self.acceptable.is_empty()
    }

    /// Takes one new connection, if one is queued.
    ///
    /// An error means that the process is out of descriptors or memory. That listener is then left
    /// alone, so that the loop can sleep, until a new arrival or [`retry_accept`](Self::retry_accept).
    pub fn accept(&mut self, state: impl FnOnce() -> T) -> io::Result<Option<SocketId>> {
        while let Some(listener) = self.acceptable.pop_front() {
            match self.network.accept(listener) {
                Ok(socket) => {
                    self.acceptable.push_back(listener);
                    return self.insert(socket, state()).map(Some);
                }
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock => {}
                    ErrorKind::ConnectionAborted => self.acceptable.push_back(listener),
                    _ => return Err(error),
                },
            }
        }
        Ok(None)
    }

    /// Leaves every listener alone, as a failed [`accept`](Self::accept) does its own.
    pub fn defer_accept(&mut self) {
        self.acceptable.clear();
    }

    /// Tries every listener again. No report comes for connections that were already queued.
    pub fn retry_accept(&mut self) {
        self.acceptable = (0..self.network.listeners()).collect();
    }

    /// Takes over a non-blocking socket. It may still be connecting: what is sent then waits.
    pub fn insert(&mut self, socket: N::Socket, state: T) -> io::Result<SocketId> {
        let id = self.slots.insert(Entry::new(socket, state));
        let entry = self.slots.get(id).expect("it was just inserted");
        if let Err(error) = self.network.watch(&entry.socket, id) {
            self.slots.remove(id);
            return Err(error);
        }
        Ok(id)
    }

    /// Closes a socket, drops what it has not sent, and returns its state.
    pub fn close(&mut self, id: SocketId) -> Option<T> {
        self.remove(id, false)
    }

    /// Like [`close`](Self::close), but the kernel too drops what it holds, and keeps no trace.
    pub fn reset(&mut self, id: SocketId) -> Option<T> {
        self.remove(id, true)
    }

    /// How many sockets wait for a read. Polling this many gives each of them one turn.
    pub fn readable_count(&self) -> usize {
        self.readable.len()
    }

    /// The next socket to [`receive`](Self::receive) from. It is not reported again until then.
    pub fn poll_readable(&mut self) -> Option<SocketId> {
        loop {
            let id = self.readable.pop_front()?;
            let Some(entry) = self.slots.get_mut(id) else { continue };
            entry.flags.set(Flags::IN_READABLE, false);
            if entry.flags.has(Flags::READABLE) && !entry.flags.has(Flags::PAUSED) {
                return Some(id);
            }
        }
    }

    /// Reads once. A socket that may hold more goes to the back of the readable queue.
    pub fn receive(&mut self, id: SocketId, buffer: &mut [u8]) -> Received {
        let Some(entry) = self.slots.get_mut(id) else { return Received::Closed };
        let (received, more) = match self.network.receive(&entry.socket, id, buffer) {
            Ok(0) => (Received::Closed, false),
            // A short read has drained a stream socket, which saves the call that would only say
            // so. The end of the stream is the exception: it brings no second report.
            Ok(length) => {
                (Received::Bytes(length), length == buffer.len() || entry.flags.has(Flags::HUNG_UP))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => (Received::Nothing, false),
            Err(error) => (Received::Failed(error.kind()), false),
        };
        entry.flags.set(Flags::READABLE, more);
        entry.enqueue_if_readable(id, &mut self.readable);
        received
    }

    /// Stops or resumes reporting a socket as readable. While it is paused the kernel's buffer
    /// fills, and TCP makes the peer wait.
    pub fn set_paused(&mut self, id: SocketId, paused: bool) {
        let Some(entry) = self.slots.get_mut(id) else { return };
        entry.flags.set(Flags::PAUSED, paused);
        entry.enqueue_if_readable(id, &mut self.readable);
    }

    /// Replaces the socket's one timer.
    ///
    /// A timer more than 200 seconds ahead fires early, so a caller that sets one keeps the
    /// deadline in its own state, and sets the timer again.
    pub fn set_timer(&mut self, id: SocketId, due: Tick) {
        if self.slots.get(id).is_some() {
            self.wheel.set(id.slot(), due);
        }
    }

    /// The next socket whose timer is due. The timer is cleared.
    pub fn poll_timer(&mut self, now: Tick) -> Option<SocketId> {
        let slot = self.wheel.pop(now)?;
        Some(self.slots.occupant(slot).expect("closing a socket clears its timer"))
    }

    /// A socket's state.
    pub fn get(&self, id: SocketId) -> Option<&T> {
        self.slots.get(id).map(|entry| &entry.state)
    }

    /// A socket's state.
    pub fn get_mut(&mut self, id: SocketId) -> Option<&mut T> {
        self.slots.get_mut(id).map(|entry| &mut entry.state)
    }

    /// The socket that has `slot` now. With [`slots_end`](Self::slots_end), this lets a caller
    /// visit every socket a few at a time.
    pub fn occupant(&self, slot: u32) -> Option<SocketId> {
        self.slots.occupant(slot)
    }

    /// One more than the highest slot ever used.
    pub fn slots_end(&self) -> u32 {
        self.slots.end()
    }

    /// How many sockets are open.
    pub fn sockets(&self) -> usize {
        self.slots.len()
    }

    /// The address of a socket's other end. It is asked for, not stored.
    pub fn peer(&self, id: SocketId) -> Option<IpAddr> {
        self.network.peer(&self.slots.get(id)?.socket, id)
    }

    /// The network, for what a layered one knows beyond the trait.
    pub fn network(&self) -> &N {
        &self.network
    }

    /// The network, for what a layered one knows beyond the trait.
    pub fn network_mut(&mut self) -> &mut N {
        &mut self.network
    }

    fn remember(&mut self, report: Readiness) {
        match report {
            Readiness::Listener(listener) => {
                if !self.acceptable.contains(&listener) {
                    self.acceptable.push_back(listener);
                }
            }
            Readiness::Socket { id, readable, writable, hung_up } => {
                let Some(entry) = self.slots.get_mut(id) else { return };
                if hung_up {
                    entry.flags.set(Flags::HUNG_UP, true);
                    self.departed.push_back(id);
                } else if readable {
                    entry.flags.set(Flags::READABLE, true);
                    entry.enqueue_if_readable(id, &mut self.readable);
                }
                if (writable || hung_up) && entry.flags.has(Flags::BLOCKED) {
                    entry.flags.set(Flags::BLOCKED, false);
                    entry.enqueue_for_flush(id, &mut self.unflushed);
                }
            }
        }
    }

    fn remove(&mut self, id: SocketId, reset: bool) -> Option<T> {
        let mut entry = self.slots.remove(id)?;
        self.wheel.clear(id.slot());
        self.output.drop(self.backlogs.close(&mut entry.backlog));
        self.network.close(entry.socket, id, reset);
        Some(entry.state)
    }
}

impl<S, T> Entry<S, T> {
    fn new(socket: S, state: T) -> Self {
        Self { socket, flags: Flags::NONE, backlog: BacklogId::default(), state }
    }

    fn enqueue_if_readable(&mut self, id: SocketId, queue: &mut VecDeque<SocketId>) {
        let flags = &mut self.flags;
        if flags.has(Flags::READABLE) && !flags.has(Flags::PAUSED) && !flags.has(Flags::IN_READABLE)
        {
            flags.set(Flags::IN_READABLE, true);
            queue.push_back(id);
        }
    }

    fn enqueue_for_flush(&mut self, id: SocketId, queue: &mut Vec<SocketId>) {
        if !self.flags.has(Flags::IN_UNFLUSHED) {
            self.flags.set(Flags::IN_UNFLUSHED, true);
            queue.push(id);
        }
    }
}

/// The result of [`Poller::receive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// This many bytes are at the start of the buffer.
    Bytes(usize),
    /// Nothing has arrived.
    Nothing,
    /// The peer has ended its direction of the stream.
    Closed,
    /// The connection broke, or could not be made.
    Failed(ErrorKind),
}

/// Closing a socket costs the kernel about as much as a write.
const DEPARTURES_PER_TURN: usize = 64;

#[derive(Clone, Copy)]
struct Flags(u8);

impl Flags {
    const NONE: Self = Self(0);
    /// Reported readable, and not drained since.
    const READABLE: Self = Self(1);
    const HUNG_UP: Self = Self(1 << 1);
    const PAUSED: Self = Self(1 << 2);
    /// The kernel refused bytes, and has not reported room since.
    const BLOCKED: Self = Self(1 << 3);
    /// It has been blocked since its backlog was last empty.
    const BEHIND: Self = Self(1 << 4);
    const FINISHING: Self = Self(1 << 5);
    /// These two keep a socket from being in a queue twice.
    const IN_READABLE: Self = Self(1 << 6);
    const IN_UNFLUSHED: Self = Self(1 << 7);

    fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    fn set(&mut self, flag: Self, on: bool) {
        self.0 = if on { self.0 | flag.0 } else { self.0 & !flag.0 };
    }
}
