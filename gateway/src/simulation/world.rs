//! One simulated node, and the levers that a test moves it by.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use poller::Tick;
use serde_json::{Value, json};

use super::client::Client;
use super::engine::LateEngine;
use super::network::{self, FakeNetwork, Peer};
use super::pool::FakePool;
use crate::command::{Commands, PublishRequest};
use crate::config::Config;
use crate::engine::{Engine, MemoryEngine};
use crate::hub::{self, Hub};
use crate::limit::Limits;
use crate::node::Node;
use crate::ops::Metrics;
use crate::reactor::{Mail, Mailbox, Now, Reactor};
use crate::settings::Settings;

pub struct World {
    pub node: Arc<Node>,
    pub local: Arc<MemoryEngine>,
    pub reactors: Vec<Reactor<FakeNetwork>>,
    mailboxes: Vec<Arc<Mailbox>>,
    pool: FakePool,
    now: Now,
    /// The TCP memory that the kernel has for what clients have not read.
    pub kernel_budget: usize,
}

impl World {
    /// A node of one reactor, unless `configure` says otherwise, with room for `connections`.
    pub fn new(seed: u64, connections: usize, configure: impl FnOnce(&mut Config)) -> Self {
        fastrand::seed(seed);
        let mut config = Config::default();
        config.client.token.hmac_secret_key = SECRET.into();
        config.runtime.reactors = NonZeroUsize::MIN;
        configure(&mut config);

        let networks = network::boot(config.runtime.reactors.get(), connections);
        let pool = FakePool::new(config.runtime.queue_size.get());
        let mailboxes: Vec<_> = networks.iter().map(|_| Arc::new(Mailbox::new(|| ()))).collect();
        let for_hub = mailboxes.iter().map(|mailbox| mailbox.clone() as Arc<dyn hub::Mailbox>);
        let hub = Arc::new(Hub::new(for_hub.collect(), &fastrand::u128(..).to_le_bytes()));
        let metrics = Arc::new(Metrics::new());
        let local =
            Arc::new(MemoryEngine::new(hub.clone(), config.limits.history_bytes, metrics.clone()));
        let engine: Arc<dyn Engine> =
            if fastrand::bool() { Arc::new(LateEngine(local.clone())) } else { local.clone() };
        let node = Arc::new(Node::new(
            Node::new_uid(),
            Settings::new(config).unwrap(),
            hub,
            engine,
            Limits::default(),
            metrics,
        ));
        let reactor = |(index, network)| {
            let mailbox = Arc::clone(&mailboxes[index]);
            Reactor::new(index, node.clone(), network, mailbox, Box::new(pool.clone()))
        };
        let reactors = networks.into_iter().enumerate().map(reactor).collect();
        let now = Now { monotonic: Duration::ZERO, unix: Duration::from_secs(START) };
        Self { node, local, reactors, mailboxes, pool, now, kernel_budget: usize::MAX }
    }

    /// Opens a connection to any reactor. Nothing happens on it until a turn is run.
    pub fn connect(&self, target: &str) -> Client {
        Client::new(self.dial(SOCKET_BYTES), target)
    }

    /// Like [`Self::connect`], but sends nothing, and the socket holds `capacity` unread bytes.
    pub fn dial(&self, capacity: usize) -> Peer {
        Peer::connect(fastrand::usize(..self.reactors.len()), capacity)
    }

    pub fn publish(&self, channel: &str, data: &Value) {
        let request = PublishRequest {
            channel: channel.into(),
            data: data.to_string().into(),
            ..Default::default()
        };
        let commands = Commands::new(self.node.clone());
        commands.execute(vec![request.into()]).now_or_never().unwrap().remove(0).unwrap();
    }

    pub fn turn(&mut self, reactor: usize) {
        let headroom = self.kernel_budget.saturating_sub(network::unread_bytes());
        self.node.limits.governor.renew(headroom as u64, self.reactors.len());
        self.reactors[reactor].wait().unwrap();
        self.reactors[reactor].turn(self.now);
    }

    /// Runs the reactors until they have nothing to do. The pool stands still.
    pub fn react(&mut self) {
        loop {
            (0..self.reactors.len()).for_each(|reactor| self.turn(reactor));
            if network::is_quiet() && self.reactors.iter().all(|reactor| !reactor.has_work()) {
                return;
            }
        }
    }

    /// Runs one job, and returns whether there was one.
    pub fn work(&mut self) -> bool {
        let Some(progress) = self.pool.run_any() else { return false };
        if let Poll::Ready((connection, step)) = progress {
            self.mailboxes[connection.reactor()].send(Mail::Step(connection.socket(), step));
        }
        true
    }

    /// Runs reactors and pool until neither has anything to do.
    pub fn settle(&mut self) {
        self.react();
        while self.work() {
            self.react();
        }
    }

    /// Moves the clocks while nothing runs.
    pub fn skip(&mut self, span: Duration) {
        self.now = Now { monotonic: self.now.monotonic + span, unix: self.now.unix + span };
    }

    /// Moves the time of day alone, so that no heartbeat falls due.
    pub fn skip_wall_clock(&mut self, span: Duration) {
        self.now.unix += span;
    }

    /// Lets time pass a tick at a time, with the reactors running, and calls `between` after each.
    pub fn pass(&mut self, span: Duration, mut between: impl FnMut(&mut Self)) {
        for _ in 0..span.div_duration_f64(Tick::LENGTH).ceil() as u64 {
            self.skip(Tick::LENGTH);
            self.react();
            between(self);
        }
    }
}

pub fn sign(claims: &Value) -> String {
    crate::auth::sign(&SECRET.into(), claims).unwrap()
}

/// The target of a request that signs `user` in.
pub fn as_user(user: &str) -> String {
    format!("/notify?token={}", sign(&json!({ "sub": user })))
}

/// The Unix time at which every run starts.
pub const START: u64 = 1_800_000_000;
pub const SOCKET_BYTES: usize = 128 * 1024;
const SECRET: &str = "the secret of a simulation";
