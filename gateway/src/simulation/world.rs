//! One simulated node, and the levers that a test moves it by.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use doorbell_cluster::Setup;
use doorbell_core::hub::Hub;
use doorbell_core::limit::Descriptors;
use doorbell_core::{Command, Content, NodeIdentity};
use doorbell_wire::api::Method;
use doorbell_wire::schema::handover::ConnectionBatch;
use futures_util::FutureExt;
use poller::Tick;
use prost::Message;
use serde_json::{Value, json};

use super::client::Client;
use super::log::LateLog;
use super::network::{self, FakeNetwork, FakeSocket, Peer};
use super::pool::FakePool;
use crate::app::config::Config;
use crate::app::{Gateway, Settings};
use crate::net::Metrics;
use crate::net::edge::Edge;
use crate::net::reactor::{Mail, Mailbox, Now, Packed, Reactor};
use crate::service::{Executor, SessionCalls};

pub struct World {
    pub gateway: Gateway,
    pub reactors: Vec<Reactor<FakeNetwork>>,
    /// The number of its first reactor on the fake network.
    first_reactor: usize,
    identity: NodeIdentity,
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
        let config = config(configure);
        network::boot(config.runtime.reactors.get(), connections);
        Self::process(config, random_identity(), 0, None)
    }

    /// One of several nodes of one reactor each, on a network that has been booted.
    pub fn on_broker(index: usize, broker: Setup, configure: impl FnOnce(&mut Config)) -> Self {
        let world = Self::process(config(configure), random_identity(), index, Some(broker));
        world.gateway.cluster.link.as_ref().unwrap().start();
        world
    }

    /// Has a new process take this one's place, by way of the bytes that real ones exchange.
    pub fn upgrade(&mut self) {
        self.reactors.iter_mut().for_each(Reactor::settle);
        self.settle();
        let config = self.gateway.settings.get().config.clone();
        let mut new = Self::process(config, self.identity.clone(), 0, None);
        (new.kernel_budget, new.now) = (self.kernel_budget, self.now);
        for (old, new) in self.reactors.iter_mut().zip(&mut new.reactors) {
            let mut payloads = Vec::new();
            let pass = |Packed { batch, keys, sockets }: Packed<&FakeSocket>| {
                let sockets = sockets.iter().map(|socket| socket.duplicate()).collect();
                let batch = ConnectionBatch::decode(&batch.encode_to_vec()[..])?;
                new.unpack(self.now, Packed { batch, keys, sockets }, &mut payloads)
            };
            old.pack(pass).unwrap();
            old.retire();
        }
        self.gateway
            .cluster
            .memory
            .save()
            .for_each(|shard| new.gateway.cluster.memory.restore(shard));
        assert_eq!(self.gateway.shared.limits.descriptors.sockets(), 0, "all could move");
        new.earlier = std::mem::take(&mut self.earlier);
        new.earlier.push(self.gateway.net.metrics.clone());
        *self = new;
    }

    fn process(
        config: Config,
        identity: NodeIdentity,
        first_reactor: usize,
        broker: Option<Setup>,
    ) -> Self {
        let pool = FakePool::new(config.runtime.queue_size.get());
        let mailbox = |_| Arc::new(Mailbox::new(|| ()));
        let mailboxes: Vec<_> = (0..config.runtime.reactors.get()).map(mailbox).collect();
        let hub = Hub::new(&mailboxes, identity.hash_key());
        let (settings, descriptors) =
            (Settings::new(config, false).unwrap(), Descriptors::new(usize::MAX, 0));
        let mut gateway = Gateway::new(&identity, settings, hub, descriptors, broker);
        if fastrand::bool() {
            let (log, peers) =
                (LateLog(gateway.cluster.log.clone()), gateway.cluster.peers.clone());
            let reporter = gateway.ingress.executor.reporter.clone();
            let executor = Executor::new(
                gateway.this_node.clone(),
                gateway.cluster.coalescer.clone(),
                Arc::new(log),
                peers,
                reporter,
            )
            .into();
            gateway.net.services =
                Arc::new(SessionCalls { executor, backend: gateway.backend.clone() });
        }
        let reactor = |(index, mailbox): (usize, &Arc<Mailbox>)| {
            let network = Edge::new(FakeNetwork(first_reactor + index), &gateway.net, None);
            Reactor::new(
                index,
                gateway.net.clone(),
                network,
                mailbox.clone(),
                Box::new(pool.clone()),
            )
        };
        let reactors = mailboxes.iter().enumerate().map(reactor).collect();
        let now = Now { monotonic: Duration::ZERO, unix: Duration::from_secs(START) };
        let (kernel_budget, earlier) = (usize::MAX, Vec::new());
        Self {
            gateway,
            reactors,
            first_reactor,
            identity,
            mailboxes,
            pool,
            now,
            kernel_budget,
            earlier,
        }
    }

    pub fn clients(&self) -> usize {
        self.gateway.shared.limits.descriptors.clients()
    }

    /// Opens a connection to any reactor. Nothing happens on it until a turn is run.
    pub fn connect(&self, target: &str) -> Client {
        Client::new(self.dial(SOCKET_BYTES), target)
    }

    /// Like [`Self::connect`], but sends nothing, and the socket holds `capacity` unread bytes.
    pub fn dial(&self, capacity: usize) -> Peer {
        Peer::connect(self.first_reactor + fastrand::usize(..self.reactors.len()), capacity)
    }

    pub fn publish(&self, channel: &str, data: &Value) {
        let publish = Command::Publish(channel.into(), Content::of(data.to_string().into()).into());
        self.gateway.ingress.executor.execute_one(publish).now_or_never().unwrap().unwrap();
    }

    /// Posts a command to a user's connections, and does not wait until they have carried it out.
    pub fn command(&self, method: Method, request: &Value) {
        let timers = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let _entered = timers.enter();
        let command = method.parse(request.to_string().as_bytes(), &Default::default()).unwrap();
        let answers = self.gateway.ingress.executor.execute(vec![command]).now_or_never();
        assert!(answers.iter().flatten().all(Result::is_ok), "{answers:?}");
    }

    /// Users whose personal channels are in one shard, so that each may get another's channel id.
    pub fn neighbours(&self) -> impl Iterator<Item = String> {
        let shard = |user: &str| self.gateway.shared.hub.locate(&format!("#{user}")).0;
        (0..)
            .map(|number| format!("user{number}"))
            .filter(move |user| shard(user) == shard("user0"))
    }

    pub fn turn(&mut self, reactor: usize) {
        let headroom = self.kernel_budget.saturating_sub(network::unread_bytes());
        self.gateway.shared.limits.governor.renew(headroom as u64, self.reactors.len());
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

/// Runs `live` for `SEED`, or for as many seeds as `SEEDS` or else `usual` says. Returns whether
/// there were several.
pub fn for_each_seed(usual: u64, mut live: impl FnMut(u64)) -> bool {
    let setting =
        |name| std::env::var(name).ok().map(|value: String| value.parse::<u64>().unwrap());
    let seeds = setting("SEED").map_or(0..setting("SEEDS").unwrap_or(usual), |seed| seed..seed + 1);
    for seed in seeds.clone() {
        let life = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| live(seed)));
        life.unwrap_or_else(|_| panic!("seed {seed} failed; replay it with SEED={seed}"));
    }
    seeds.count() > 1
}

pub fn sign(claims: &Value) -> String {
    crate::service::tokens::sign(&SECRET.into(), claims).unwrap()
}

fn config(configure: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    config.client.token.hmac_secret_key = SECRET.into();
    config.runtime.reactors = NonZeroUsize::MIN;
    configure(&mut config);
    config
}

fn random_identity() -> NodeIdentity {
    NodeIdentity(std::array::from_fn(|_| fastrand::u8(..)))
}

/// The target of a request that signs `user` in.
pub fn as_user(user: &str) -> String {
    format!("/notify?token={}", sign(&json!({ "sub": user })))
}

/// The Unix time at which every run starts.
pub const START: u64 = 1_800_000_000;
pub const SOCKET_BYTES: usize = 128 * 1024;
const SECRET: &str = "the secret of a simulation";
