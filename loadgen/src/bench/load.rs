//! All the clients and callers of a workload, on one thread.

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use poller::Epoll;
use reqwest::header::HeaderValue;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::caller::Caller;
use super::dialect::{Call, Writer};
use crate::accounts::Accounts;
use crate::cli::BenchArguments;
use crate::clock::Moment;
use crate::endpoint::Endpoint;
use crate::event::{Names, Stamp};
use crate::latency::{Latencies, Percentiles};
use crate::plan::{Conduct, Role};
use crate::protocol::Protocol;
use crate::sign_in::{SignIn, Signer};
use crate::tls::Trust;
use crate::worker::{Assignment, Clients, Destination, Directions, Pace, Users};

pub struct Load<'a> {
    arguments: &'a BenchArguments,
    audience: Audience,
    writer: Writer,
    endpoint: Option<Endpoint>,
    clients: Clients,
    callers: Vec<Caller>,
    published: u64,
    /// Deliveries that the clients' tally no longer holds.
    delivered_before: u64,
    last_progress: Moment,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    OneUser,
    Everybody,
}

impl<'a> Load<'a> {
    pub fn new(arguments: &'a BenchArguments, count: u32, audience: Audience) -> Result<Self> {
        ensure!(
            !count.is_multiple_of(STRIDE as u32),
            "--connections must not be a multiple of {STRIDE}"
        );
        let BenchArguments { dialect, secret, close, .. } = arguments;
        HeaderValue::try_from(secret).context("--secret cannot be sent in a header")?;
        let directions = directions(arguments, audience)?;
        let (names, last) =
            (directions.names.clone(), if *close { "Connection: close\r\n" } else { "" });
        let headers = format!(
            "Host: localhost\r\nX-API-Key: {secret}\r\nContent-Type: application/json\r\n{last}"
        );
        let users = Users { first: 0, stride: 1, count };
        let assignment =
            Assignment { role: Role::Measured, users, window: HANDSHAKES_MAX, directions };
        Ok(Self {
            arguments,
            audience,
            writer: Writer { dialect: *dialect, names, headers },
            endpoint: arguments.reports.map(Endpoint::start).transpose()?,
            clients: Clients::new(Epoll::new(Vec::new())?, assignment)?,
            callers: Vec::new(),
            published: 0,
            delivered_before: 0,
            last_progress: Moment::now(),
        })
    }

    /// Adds clients until there are `total`.
    pub fn connect(&mut self, total: u32) -> Result<()> {
        self.clients.connect(Pace::at_once(self.clients.open().into()..total.into()));
        self.until(|load| load.clients.open() == total)?;
        self.wait_for_reports()
    }

    /// Makes `calls` at once, with `events` in each. Returns the deliveries, once all are made.
    pub fn publish(&mut self, calls: u32, events: u32) -> Result<u64> {
        let (before, now) = (self.delivered(), Moment::now());
        let mut calls: Vec<_> = (0..calls).map(|_| self.next_call(events, now)).collect();
        if !self.writer.dialect.is_http() {
            calls = vec![calls.into_iter().collect()];
        }
        calls.iter().try_for_each(|call| self.call(call))?;
        self.drain()?;
        Ok(self.delivered() - before)
    }

    pub fn messages_for_nobody(&self, count: u32, batch: u32) -> Call {
        let stamp =
            |index| Stamp { to: Some(self.clients.open() + index), seq: 0, due: Moment::now() };
        let stamps: Vec<_> = (0..count).map(stamp).collect();
        stamps.chunks(batch as usize).map(|stamps| self.writer.call(stamps)).collect()
    }

    /// Publishes single events on a fixed schedule. Returns their delays from when each was due.
    pub fn pace(&mut self, per_second: u32, duration: Duration) -> Result<Percentiles> {
        self.delivered_before = self.delivered();
        self.clients.tally.personal.latencies = Latencies::default();
        let interval = Duration::from_secs(1) / per_second;
        let mut due = Moment::now();
        let (metronome, end) = (self.start_metronome(interval)?, due + duration);
        while due < end {
            self.turn()?;
            // Reading arms it again. It has nothing to read if a socket ended the turn.
            let _ = rustix::io::read(&metronome, &mut [0; 8]);
            while due < end.min(Moment::now()) && self.busy_callers() < PACED_CALLERS_MAX {
                let call = self.next_call(1, due);
                self.call(&call)?;
                due = due + interval;
            }
        }
        self.drain()?;
        Ok(self.clients.tally.personal.latencies.summary())
    }

    /// Waits for at least `count` more pings, and returns how many came.
    pub fn answer_pings(&mut self, count: u64) -> Result<u64> {
        let before = self.clients.tally.pings;
        while self.clients.tally.pings < before + count.max(1) {
            let seen = self.clients.tally.pings;
            self.until(|load| load.clients.tally.pings > seen)?;
        }
        Ok(self.clients.tally.pings - before)
    }

    /// Waits for the reports of all clients and events so far, if the server sends reports.
    pub fn wait_for_reports(&mut self) -> Result<()> {
        let Some(endpoint) = self.endpoint.clone() else { return Ok(()) };
        let due = (u64::from(self.clients.open()), self.published);
        let has_all = |_: &Self| (endpoint.counts().online, endpoint.counts().delivered) == due;
        self.until(has_all).context("not every user and event was reported")
    }

    pub fn collect_garbage(&mut self) -> Result<()> {
        self.call(&self.writer.post("/collect", b""))?;
        self.drain()
    }

    pub fn call(&mut self, call: &Call) -> Result<()> {
        if self.arguments.close {
            self.callers.retain(|caller| !caller.is_idle());
        }
        let index = self.callers.iter().position(Caller::is_idle).unwrap_or(self.callers.len());
        if index == self.callers.len() {
            let caller = Caller::connect(self.arguments.api, self.writer.dialect)?;
            self.clients.epoll().wake_on(caller.stream.as_fd())?;
            self.callers.push(caller);
        }
        self.callers[index].send(call)
    }

    /// Ends a turn at every `interval`. Epoll's timeout is too coarse for that, and spinning takes
    /// time from the server where virtual cores share a real one.
    fn start_metronome(&self, interval: Duration) -> Result<OwnedFd> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)?;
        let interval = interval.try_into()?;
        let schedule = Itimerspec { it_interval: interval, it_value: interval };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &schedule)?;
        self.clients.epoll().wake_on(timer.as_fd())?;
        Ok(timer)
    }

    fn next_call(&mut self, events: u32, due: Moment) -> Call {
        let users = u64::from(self.clients.open());
        let stamp = |index: u64| match self.audience {
            Audience::OneUser => Stamp {
                to: Some((index * STRIDE % users) as u32),
                seq: (index / users) as u32,
                due,
            },
            Audience::Everybody => Stamp { to: None, seq: index as u32, due },
        };
        let stamps: Vec<_> = (self.published..).take(events as usize).map(stamp).collect();
        self.published += u64::from(events);
        self.writer.call(&stamps)
    }

    fn busy_callers(&self) -> usize {
        self.callers.iter().filter(|caller| !caller.is_idle()).count()
    }

    fn delivered(&self) -> u64 {
        self.delivered_before + self.clients.tally.delivered()
    }

    fn drain(&mut self) -> Result<()> {
        let each = if self.audience == Audience::Everybody { self.clients.open() } else { 1 };
        let due = self.published * u64::from(each);
        self.until(|load| load.delivered() == due && load.busy_callers() == 0)
            .with_context(|| format!("{} of {due} deliveries were made", self.delivered()))
    }

    fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        self.last_progress = Moment::now();
        while !is_done(self) {
            self.turn()?;
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<()> {
        // Heartbeats do not count, or a server that lost an event could be awaited for ever.
        let progress = |load: &Self| load.delivered() + u64::from(load.clients.open());
        let before = progress(self);
        self.clients.turn(Some(SLEEP_MAX))?;
        self.callers.iter_mut().try_for_each(Caller::advance)?;
        let tally = &self.clients.tally;
        if let Some(cause) = tally.first_fault() {
            bail!("{cause}");
        }
        let disorder = [&tally.personal, &tally.broadcast].map(|it| it.duplicated + it.reordered);
        ensure!(disorder == [0, 0], "an event came twice or out of order");
        ensure!(tally.unexpected == 0, "a message was unreadable or for another user");
        if progress(self) > before {
            self.last_progress = Moment::now();
        }
        ensure!(self.last_progress.elapsed() < PATIENCE, "nothing came for {PATIENCE:?}");
        Ok(())
    }
}

/// Every server of one protocol gets the same request. Those that check no token believe the query.
fn directions(arguments: &BenchArguments, audience: Audience) -> Result<Directions> {
    let (mut url, joins_broadcasts) = (arguments.url.clone(), audience == Audience::Everybody);
    if joins_broadcasts {
        url.query_pairs_mut().append_pair("channel", SHARED_CHANNEL);
    }
    let destination = Destination::new(&url)?;
    ensure!(destination.address.ip() == Ipv4Addr::LOCALHOST, "--url must be on 127.0.0.1");
    let signer = Some(Signer::with_secret(&arguments.secret, None)?);
    Ok(Directions {
        destinations: vec![destination],
        may_move: false,
        // Finding a free port gets slow when one address has most of them in use.
        sources: (1..=32).map(|last| IpAddr::from([127, 0, 1, last])).collect(),
        trust: match arguments.ca.as_deref().map(Trust::read).transpose()? {
            Some(Trust::Only(pem)) => Trust::OnlyAlike(pem),
            _ => Trust::System,
        },
        names: Names {
            // Twenty bytes, and still a number to the floor.
            accounts: Accounts::Numbered { template: "{number}".into(), digits: 20 },
            personal_prefix: "#".into(),
            broadcast_channel: SHARED_CHANNEL.into(),
            key_prefix: None,
        },
        sign_in: SignIn { signer, ..SignIn::default() },
        conduct: Conduct {
            protocol: arguments.protocol.unwrap_or(Protocol::usual_at(&url)),
            sends_receipts: arguments.reports.is_some(),
            comes_back: false,
        },
        joins_broadcasts,
    })
}

const SHARED_CHANNEL: &str = "all";
/// Within every server's listen backlog.
const HANDSHAKES_MAX: u32 = 64;
const PACED_CALLERS_MAX: usize = 16;
/// A prime, so that events reach every user in turn, in an order that no cache foresees.
const STRIDE: u64 = 7919;
/// Reports come on another thread, which does not end a sleep.
const SLEEP_MAX: Duration = Duration::from_millis(20);
/// After this long with no progress, what is missing is lost.
const PATIENCE: Duration = Duration::from_secs(10);
