//! `echo PORT`: a WebSocket echo server on loopback, made of Doorbell's three libraries.
//!
//! One thread owns the sockets (`poller`) and decodes what they send (`ws-codec`). The replies to
//! each read are encoded as one job on another thread (`worker-pool`), where a real server would
//! do its work. The socket is not read again until they are sent. That one rule keeps replies in
//! order and bounds every queue at one entry per connection.

mod connection;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::Context;
use poller::{Epoll, Flushed, Inbox, ListenOptions, Poller, Received, SocketId, Tick};
use worker_pool::Pool;

use crate::connection::{Connection, Reply};

fn main() -> anyhow::Result<()> {
    let port = env::args().nth(1).and_then(|port| port.parse().ok());
    let port: u16 = port.context("usage: echo PORT (from 1 to 65535, or 0 for any free one)")?;
    let listener = poller::listen((Ipv4Addr::LOCALHOST, port).into(), 1, ListenOptions::default())
        .with_context(|| format!("cannot listen on port {port}"))?
        .remove(0);
    println!("ws://{}", listener.local_addr()?);
    Ok(Server::new(listener)?.run()?)
}

struct Server {
    poller: Poller<Epoll, Connection>,
    pool: Pool<Job>,
    /// Jobs that the pool has not taken yet.
    jobs: VecDeque<(u64, Job)>,
    answers: Arc<Inbox<Answer>>,
}

impl Server {
    fn new(listener: TcpListener) -> io::Result<Self> {
        let network = Epoll::new(vec![listener.into()])?;
        let answers = Arc::new(Inbox::new(network.waker()?));
        let inbox = Arc::clone(&answers);
        let pool = Pool::new("echo", WORKERS, QUEUED_JOBS_MAX, move |jobs: &mut Vec<Job>| {
            jobs.drain(..).for_each(|job| inbox.push(job.run()));
            inbox.wake();
        })?;
        Ok(Self { poller: Poller::new(network), pool, jobs: VecDeque::new(), answers })
    }

    fn run(mut self) -> io::Result<()> {
        let started = Instant::now();
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let timeout = if self.answers.may_sleep() { Tick::LENGTH } else { Duration::ZERO };
            self.poller.wait(Some(timeout))?;
            let now = Tick::at(started.elapsed());
            self.accept(now);
            self.read(&mut buffer);
            self.pool.submit(&mut self.jobs);
            self.write(now);
            self.expire(now);
        }
    }

    fn accept(&mut self, now: Tick) {
        for _ in 0..EVENTS_PER_TURN {
            match self.poller.accept(Connection::new) {
                Ok(Some(id)) => self.poller.set_timer(id, now + PATIENCE),
                Ok(None) => return,
                Err(error) => return eprintln!("cannot accept: {error}"),
            }
        }
    }

    fn read(&mut self, buffer: &mut [u8]) {
        for _ in 0..EVENTS_PER_TURN {
            let Some(id) = self.poller.poll_readable() else { return };
            match self.poller.receive(id, buffer) {
                Received::Bytes(length) => self.handle_input(id, &mut buffer[..length]),
                Received::Nothing => {}
                Received::Closed | Received::Failed(_) => _ = self.poller.close(id),
            }
        }
    }

    fn handle_input(&mut self, id: SocketId, input: &mut [u8]) {
        let connection = self.poller.get_mut(id).expect("it was just read from");
        let replies = connection.handle_input(input);
        if !replies.is_empty() {
            let job = Job { id, replies, is_last: connection.is_closing() };
            self.jobs.push_back((id.slot().into(), job));
            self.poller.set_paused(id, true);
        }
    }

    fn write(&mut self, now: Tick) {
        let mut answers = VecDeque::new();
        self.answers.take(EVENTS_PER_TURN, &mut answers);
        for Answer { id, bytes, is_last } in answers {
            self.poller.send(id, bytes.into());
            self.poller.set_paused(id, false);
            if is_last {
                // Closing a socket with unread input resets it, and the peer may then never read
                // our last words. So only our direction ends, and the peer gets time to end its own.
                self.poller.finish(id);
                self.poller.set_timer(id, now + PATIENCE);
            }
        }

        let mut outcomes = Vec::new();
        self.poller.flush(&mut outcomes);
        for (id, outcome) in outcomes {
            match outcome {
                Flushed::Blocked { .. } => self.poller.set_paused(id, true),
                Flushed::CaughtUp => self.poller.set_paused(id, false),
                Flushed::Failed(_) => _ = self.poller.close(id),
            }
        }
    }

    /// Drops the peers that took too long to open or to close.
    fn expire(&mut self, now: Tick) {
        while let Some(id) = self.poller.poll_timer(now) {
            if !self.poller.get(id).is_some_and(Connection::is_open) {
                self.poller.close(id);
            }
        }
    }
}

/// All that one read calls for. A worker gets an id and never a socket.
struct Job {
    id: SocketId,
    replies: Vec<Reply>,
    is_last: bool,
}

impl Job {
    fn run(self) -> Answer {
        let mut bytes = Vec::new();
        for reply in self.replies {
            reply.write(&mut bytes);
        }
        Answer { id: self.id, bytes, is_last: self.is_last }
    }
}

struct Answer {
    id: SocketId,
    bytes: Vec<u8>,
    is_last: bool,
}

const WORKERS: NonZeroUsize = NonZeroUsize::new(2).unwrap();
const QUEUED_JOBS_MAX: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// The one read buffer, which all sockets share.
const READ_BYTES: usize = 64 * 1024;
/// The budget of each step of a turn, so that none starves the others.
const EVENTS_PER_TURN: usize = 64;
/// How long a peer has for the opening handshake, and for the closing one.
const PATIENCE: Duration = Duration::from_secs(10);
