//! All the clients and publishers, on one thread.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::{EncodingKey, Header};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use rustls::ClientConfig;
use serde_json::json;

use crate::client::{Client, Heard, Target};
use crate::dialect::{self, Dialect, Event, SHARED_CHANNEL};
use crate::endpoint::Endpoint;
use crate::publisher::Publisher;
use crate::{Options, tls};

pub struct Load<'a> {
    options: &'a Options,
    audience: Audience,
    tls: Option<Arc<ClientConfig>>,
    endpoint: Option<Arc<Endpoint>>,
    poll: Poll,
    ready: Events,
    buffer: Vec<u8>,
    epoch: Instant,
    last_activity: Instant,
    /// Each user's, signed beforehand so that signing does not pace the connects.
    targets: Vec<Target>,
    clients: Vec<Client>,
    publishers: Vec<Publisher>,
    subscribed: usize,
    published: usize,
    delivered: usize,
    pings: usize,
    /// Recorded while present.
    latencies: Option<Vec<Duration>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    OneUser,
    Everybody,
}

impl<'a> Load<'a> {
    pub fn new(options: &'a Options, users: usize, audience: Audience) -> Result<Self> {
        let targets = (0..users).map(|user| target(user, audience, options));
        Ok(Self {
            options,
            audience,
            tls: options.tls.as_deref().map(tls::config).transpose()?,
            endpoint: options.reports.map(Endpoint::start).transpose()?,
            poll: Poll::new()?,
            ready: Events::with_capacity(1024),
            buffer: vec![0; 256 << 10],
            epoch: Instant::now(),
            targets: targets.collect::<Result<_>>()?,
            last_activity: Instant::now(),
            clients: Vec::new(),
            publishers: Vec::new(),
            subscribed: 0,
            published: 0,
            delivered: 0,
            pings: 0,
            latencies: None,
        })
    }

    pub fn delivered(&self) -> usize {
        self.delivered
    }

    /// Adds clients until `total` are subscribed.
    pub fn connect(&mut self, total: usize) -> Result<()> {
        while self.subscribed < total {
            for user in self.clients.len()..total.min(self.subscribed + HANDSHAKES_MAX) {
                let tls = self.tls.as_ref().map(tls::connection).transpose()?;
                let mut client =
                    Client::connect(self.options.address, tls, user, &self.targets[user])?;
                let token = Token(PUBLISHERS_MAX + user);
                self.poll.registry().register(&mut client.stream, token, Interest::READABLE)?;
                self.clients.push(client);
            }
            self.turn().with_context(|| format!("with {} connected", self.subscribed))?;
        }
        self.wait_for_reports()
    }

    /// Publishes `count` events at once, and waits until all have arrived.
    pub fn publish(&mut self, count: usize) -> Result<()> {
        let events: Vec<_> = (0..count).map(|_| self.next_event(self.epoch.elapsed())).collect();
        self.send(&self.options.dialect.requests(&events, &self.options.secret))?;
        self.drain()
    }

    /// Publishes single events on a fixed schedule. Returns their delays from when each was due.
    pub fn pace(&mut self, per_second: u32, duration: Duration) -> Result<Vec<Duration>> {
        self.latencies = Some(Vec::new());
        let interval = Duration::from_secs(1) / per_second;
        let mut due = self.epoch.elapsed();
        let metronome = self.start_metronome(interval)?;
        let end = due + duration;
        while due < end {
            self.turn()?;
            // Reading arms it again. It has nothing to read if a socket ended the turn.
            let _ = rustix::io::read(&metronome, &mut [0; 8]);
            while due < end.min(self.epoch.elapsed()) && self.idle_publisher()?.is_some() {
                let event = self.next_event(due);
                self.send(&self.options.dialect.requests(&[event], &self.options.secret))?;
                due += interval;
            }
        }
        self.drain()?;
        Ok(self.latencies.take().unwrap_or_default())
    }

    /// Waits for at least `count` more pings, and returns how many came.
    pub fn answer_pings(&mut self, count: usize) -> Result<usize> {
        let before = self.pings;
        while self.pings < before + count {
            let seen = self.pings;
            self.turn()?;
            if self.pings > seen {
                self.last_activity = Instant::now();
            }
        }
        Ok(self.pings - before)
    }

    /// Waits for the reports of all clients and events so far, if the server sends reports.
    pub fn wait_for_reports(&mut self) -> Result<()> {
        if let Some(endpoint) = &self.endpoint {
            endpoint.wait_for(self.subscribed, self.published)?;
            self.last_activity = Instant::now();
        }
        Ok(())
    }

    pub fn collect_garbage(&mut self) -> Result<()> {
        self.send(&[dialect::post("/collect", &self.options.secret, "")])?;
        self.drain()
    }

    /// Ends a turn at every `interval`. Epoll's timeout is too coarse for that, and spinning takes
    /// time from the server where virtual cores share a real one.
    fn start_metronome(&self, interval: Duration) -> Result<OwnedFd> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)?;
        let interval = interval.try_into()?;
        let schedule = Itimerspec { it_interval: interval, it_value: interval };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &schedule)?;
        let source = &mut SourceFd(&timer.as_raw_fd());
        self.poll.registry().register(source, METRONOME, Interest::READABLE)?;
        Ok(timer)
    }

    fn next_event(&mut self, due: Duration) -> Event {
        let (index, users, due_ns) = (self.published, self.clients.len(), due.as_nanos() as u64);
        self.published += 1;
        match self.audience {
            Audience::OneUser => {
                Event { to: Some(index * STRIDE % users), seq: index / users, due_ns }
            }
            Audience::Everybody => Event { to: None, seq: index, due_ns },
        }
    }

    fn send(&mut self, requests: &[String]) -> Result<()> {
        self.idle_publisher()?.context("every publisher is busy")?.send(requests)
    }

    fn idle_publisher(&mut self) -> Result<Option<&mut Publisher>> {
        let count = self.publishers.len();
        if count < PUBLISHERS_MAX && !self.publishers.iter().any(Publisher::is_idle) {
            let mut publisher = Publisher::connect(self.options.api)?;
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(&mut publisher.stream, Token(count), interest)?;
            self.publishers.push(publisher);
        }
        Ok(self.publishers.iter_mut().find(|publisher| publisher.is_idle()))
    }

    fn drain(&mut self) -> Result<()> {
        let due = match self.audience {
            Audience::OneUser => self.published,
            Audience::Everybody => self.published * self.clients.len(),
        };
        while self.delivered < due || !self.publishers.iter().all(Publisher::is_idle) {
            self.turn().with_context(|| format!("{} of {due} events arrived", self.delivered))?;
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<()> {
        let greets = self.options.dialect != Dialect::Nchan;
        let progress = self.subscribed + self.delivered;
        self.poll.poll(&mut self.ready, Some(PATIENCE))?;
        for Token(token) in
            self.ready.iter().map(|event| event.token()).filter(|&it| it != METRONOME)
        {
            let Some(user) = token.checked_sub(PUBLISHERS_MAX) else {
                self.publishers[token].handle_ready().context("publishing")?;
                continue;
            };
            let hear = |heard| match heard {
                Heard::Upgrade => self.subscribed += usize::from(!greets),
                Heard::Greeting => self.subscribed += 1,
                Heard::Ping => self.pings += 1,
                Heard::Event(event) => {
                    self.delivered += 1;
                    if let Some(latencies) = &mut self.latencies {
                        latencies.push(self.epoch.elapsed() - Duration::from_nanos(event.due_ns));
                    }
                }
            };
            self.clients[user]
                .read(&mut self.buffer, hear)
                .with_context(|| format!("user {user}"))?;
        }
        // Heartbeats do not count, or a server that lost an event could be awaited for ever.
        if self.subscribed + self.delivered > progress {
            self.last_activity = Instant::now();
        }
        ensure!(self.last_activity.elapsed() < PATIENCE, "nothing came for {PATIENCE:?}");
        Ok(())
    }
}

/// Every server of one protocol gets the same request. Those that check no token believe the other parameters.
fn target(user: usize, audience: Audience, options: &Options) -> Result<Target> {
    let id = dialect::user_id(user);
    let mut claims = json!({ "sub": id, "exp": jsonwebtoken::get_current_timestamp() + 3600 });
    let mut query = format!("user={id}");
    if audience == Audience::Everybody {
        claims["channels"] = json!([SHARED_CHANNEL]);
        query += &format!("&channel={SHARED_CHANNEL}");
    }
    let key = EncodingKey::from_secret(options.secret.as_bytes())?;
    let token = jsonwebtoken::encode(&Header::default(), &claims, &key)?;
    Ok(match options.dialect {
        Dialect::SocketIo => Target {
            path: "/socket.io/?EIO=4&transport=websocket".into(),
            socketio_connect: Some(format!("40{}", json!({"token": token}))),
        },
        _ => Target { path: format!("/notify?{query}&token={token}"), socketio_connect: None },
    })
}

/// Within every server's listen backlog.
const HANDSHAKES_MAX: usize = 64;
const PUBLISHERS_MAX: usize = 16;
const METRONOME: Token = Token(usize::MAX);
/// A prime, so that events reach every user in turn, in an order that no cache foresees.
const STRIDE: usize = 7919;
/// After this long with no progress, what is missing is lost.
const PATIENCE: Duration = Duration::from_secs(5);
