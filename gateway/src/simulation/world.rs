//! One simulated node, and the levers that a test moves it by.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use poller::Tick;
use prost::Message;
use serde_json::{Value, json};

use super::client::Client;
use super::engine::LateEngine;
use super::network::{self, FakeNetwork, FakeSocket, Peer};
use super::pool::FakePool;
use crate::command::{Commands, Method, PublishRequest};
use crate::config::Config;
use crate::edge::Edge;
use crate::engine::{Engine, MemoryEngine};
use crate::hub::{self, Hub};
use crate::limit::{Descriptors, Limits};
use crate::node::{Identity, Node};
use crate::ops::Metrics;
use crate::protocol::handover::Parcel;
use crate::reactor::{Mail, Mailbox, Now, Reactor, Shipment};
use crate::settings::Settings;

pub struct World {
    pub node: Arc<Node>,
    pub local: Arc<MemoryEngine>,
    pub reactors: Vec<Reactor<FakeNetwork>>,
    identity: Identity,
    mailboxes: Vec<Arc<Mailbox>>,
    pool: FakePool,
    pub now: Now,
    /// The TCP memory that the kernel has for what clients have not read.
    pub kernel_budget: usize,
    /// Of the processes that this one has replaced.
    pub earlier: Vec<Arc<Metrics>>,
}

impl World {
    /// A node of one reactor, unless `configure` says otherwise, with room for `connections`.
    pub fn new(seed: u64, connections: usize, configure: impl FnOnce(&mut Config)) -> Self {
        fastrand::seed(seed);
        let mut config = Config::default();
        config.client.token.hmac_secret_key = SECRET.into();
        config.runtime.reactors = NonZeroUsize::MIN;
        configure(&mut config);

        network::boot(config.runtime.reactors.get(), connections);
        let identity = Identity(std::array::from_fn(|_| fastrand::u8(..)));
        let now = Now { monotonic: Duration::ZERO, unix: Duration::from_secs(START) };
        Self::process(config, identity, now)
    }

    /// Has a new process take this one's place, by way of the bytes that real ones exchange.
    pub fn upgrade(&mut self) {
        self.reactors.iter_mut().for_each(Reactor::settle);
        self.settle();
        let config = self.node.settings.get().config.clone();
        let mut new = Self::process(config, self.identity.clone(), self.now);
        new.kernel_budget = self.kernel_budget;
        for (old, new) in self.reactors.iter_mut().zip(&mut new.reactors) {
            let mut payloads = Vec::new();
            let pass = |Shipment { parcel, keys, sockets }: Shipment<&FakeSocket>| {
                let sockets = sockets.iter().map(|socket| socket.duplicate()).collect();
                let parcel = Parcel::decode(&parcel.encode_to_vec()[..])?;
                new.unpack(self.now, Shipment { parcel, keys, sockets }, &mut payloads)
            };
            old.pack(pass).unwrap();
            old.retire();
        }
        self.local.save_histories().for_each(|shard| new.local.restore_histories(shard));
        assert_eq!(self.node.limits.descriptors.sockets(), 0, "all could move");
        new.earlier = std::mem::take(&mut self.earlier);
        new.earlier.push(self.node.metrics.clone());
        *self = new;
    }

    fn process(config: Config, identity: Identity, now: Now) -> Self {
        let pool = FakePool::new(config.runtime.queue_size.get());
        let mailbox = |_| Arc::new(Mailbox::new(|| ()));
        let mailboxes: Vec<_> = (0..config.runtime.reactors.get()).map(mailbox).collect();
        let for_hub = mailboxes.iter().map(|mailbox| mailbox.clone() as Arc<dyn hub::Mailbox>);
        let hub = Arc::new(Hub::new(for_hub.collect(), identity.hash_key()));
        let metrics = Arc::new(Metrics::new());
        let local =
            Arc::new(MemoryEngine::new(hub.clone(), config.limits.history_bytes, metrics.clone()));
        let engine: Arc<dyn Engine> =
            if fastrand::bool() { Arc::new(LateEngine(local.clone())) } else { local.clone() };
        let limits = Limits::new(Descriptors::new(usize::MAX, 0), identity.hash_key(), 1 << 30);
        let settings = Settings::new(config).unwrap();
        let node = Arc::new(Node::new(&identity, settings, hub, engine, limits, metrics));
        let reactor = |(index, mailbox): (usize, &Arc<Mailbox>)| {
            let pool = Box::new(pool.clone());
            let network = Edge::new(FakeNetwork(index), node.clone(), None);
            Reactor::new(index, node.clone(), network, mailbox.clone(), pool)
        };
        let reactors = mailboxes.iter().enumerate().map(reactor).collect();
        let (kernel_budget, earlier) = (usize::MAX, Vec::new());
        Self { node, local, reactors, identity, mailboxes, pool, now, kernel_budget, earlier }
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

    /// Posts a command to a user's connections, and does not wait until they have carried it out.
    pub fn command(&self, method: Method, request: &Value) {
        let timers = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let _entered = timers.enter();
        let command = method.parse(request.to_string().as_bytes(), &Default::default()).unwrap();
        let answers = Commands::new(self.node.clone()).execute(vec![command]).now_or_never();
        assert!(answers.iter().flatten().all(Result::is_ok), "{answers:?}");
    }

    /// Users whose personal channels are in one shard, so that each may get another's channel id.
    pub fn neighbours(&self) -> impl Iterator<Item = String> {
        let shard = |user: &str| self.node.hub.shard_of(&format!("#{user}"));
        (0..)
            .map(|number| format!("user{number}"))
            .filter(move |user| shard(user) == shard("user0"))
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
