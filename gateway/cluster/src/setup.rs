//! Choosing the log and the peers that the configuration asks for, and starting them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result, bail};
use doorbell_core::options::{Current, Options};
use doorbell_core::session::Shared;

use crate::broker::Broker;
use crate::bus_log::BusLog;
use crate::engine_log::EngineLog;
use crate::local::LocalPeers;
use crate::options::{Bus, Engine, EngineType, Nats};
use crate::peers::BrokerPeers;
use crate::receiver::Receiver;
use crate::{Link, Log, MemoryLog, Metrics, Peers, Sink, nats, redis};

/// A broker and its subjects. Nothing is connected yet.
pub struct Setup {
    broker: Box<dyn Broker>,
    /// A plain bus stores nothing, and carries the JSON of other publishers too.
    is_bus: bool,
    /// What every node hears, and the subject among those that nodes send their messages to.
    heard: Vec<String>,
    all_nodes: String,
    /// With a dot and a node's id after it, the subject of what is for that node alone.
    one_node: String,
}

/// A running node's part in the cluster.
pub struct Cluster {
    pub log: Arc<dyn Log>,
    pub peers: Arc<dyn Peers>,
    /// The histories, unless an engine keeps them.
    pub memory: Arc<MemoryLog>,
    pub link: Option<Arc<Link>>,
    remote: Option<Arc<BrokerPeers>>,
    is_ready: Arc<AtomicBool>,
}

impl Setup {
    /// `None` for a node that is alone.
    pub fn of(bus: &Bus, engine: &Engine, options: &Options) -> Result<Option<Self>> {
        Ok(Some(match engine.r#type {
            EngineType::Memory if !bus.is_on() => return Ok(None),
            EngineType::Memory => Self::bus(bus_broker(bus).context("bus.url")?, &bus.subject),
            EngineType::Redis => {
                let root = format!("{}.v1", engine.redis.prefix);
                let connector =
                    redis::Connector::new(&engine.redis.servers).context("engine.redis")?;
                Self::engine(connector.into_broker(Some(root.clone())), &root, ["", ""])
            }
            EngineType::Nats => {
                let root = format!("{}.v1", engine.nats.prefix);
                let connector =
                    nats::Connector::new(&engine.nats.servers).context("engine.nats.url")?;
                let streams = nats::Streams::new(&root, engine.nats.replicas, options);
                // JetStream repeats each stored event under a subject of its own channel's.
                Self::engine(connector.into_broker(Some(streams)), &root, [".>", ".plain"])
            }
        }))
    }

    /// Commands have a subject of their own, so that the broker's permissions can keep them from a
    /// mere publisher.
    pub fn bus(broker: Box<dyn Broker>, subject: &str) -> Self {
        let nodes = format!("{subject}.nodes");
        let heard = vec![subject.to_owned(), format!("{subject}.control"), nodes.clone()];
        Self { broker, is_bus: true, heard, all_nodes: nodes.clone(), one_node: nodes }
    }

    /// `root` is the prefix and the format's version. The endings are those of the events' subject,
    /// as it is subscribed to and as it is sent to.
    pub fn engine(broker: Box<dyn Broker>, root: &str, endings: [&str; 2]) -> Self {
        let [heard, all_nodes] = endings.map(|ending| format!("{root}.events{ending}"));
        Self {
            broker,
            is_bus: false,
            heard: vec![heard],
            all_nodes,
            one_node: format!("{root}.nodes"),
        }
    }
}

impl Cluster {
    /// A node with a broker gets nothing from it until its link is started.
    pub fn start(
        setup: Option<Setup>,
        shared: &Arc<Shared>,
        options: &Current<Options>,
        sink: Arc<dyn Sink>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let limits = &options.get().limits;
        let memory =
            Arc::new(MemoryLog::new(shared.clone(), limits.history_bytes, metrics.clone()));
        let local = LocalPeers { shared: shared.clone(), memory: memory.clone(), sink };
        let is_ready = Arc::new(AtomicBool::new(setup.is_none()));
        let Some(Setup { broker, is_bus, mut heard, all_nodes, one_node }) = setup else {
            let (log, peers) = (memory.clone(), Arc::new(local));
            return Self { log, peers, memory, link: None, remote: None, is_ready };
        };

        metrics.bus_configured.set(1);
        shared.revocations.set_complete(is_bus);
        heard.push(format!("{one_node}.{}", shared.ids.node));
        let link = Arc::new(Link::new(broker, heard, limits.pending_event_bytes));
        let peers = BrokerPeers::start(link.clone(), local, is_bus, all_nodes.clone(), one_node);
        let log: Arc<dyn Log> = match is_bus {
            true => Arc::new(BusLog {
                link: link.clone(),
                memory: memory.clone(),
                peers: peers.clone(),
            }),
            false => Arc::new(EngineLog {
                link: link.clone(),
                subject: all_nodes,
                metrics: metrics.clone(),
            }),
        };
        tokio::spawn(
            Receiver::new(peers.clone(), options.clone(), metrics, is_ready.clone()).run(),
        );
        Self { log, peers: peers.clone(), memory, link: Some(link), remote: Some(peers), is_ready }
    }

    /// Whether it hears its broker, if it has one, and has the revocations that an engine keeps.
    pub fn is_ready(&self) -> bool {
        self.is_ready.load(SeqCst)
    }

    pub fn has_engine(&self) -> bool {
        self.remote.as_ref().is_some_and(|peers| !peers.is_bus)
    }

    /// The ids of the other nodes that are alive.
    pub fn live_nodes(&self) -> Vec<String> {
        self.remote.iter().flat_map(|peers| peers.live_nodes()).collect()
    }

    /// Counts `nodes` as just heard from.
    pub fn add_live_nodes(&self, nodes: Vec<String>) {
        self.remote
            .iter()
            .for_each(|peers| nodes.iter().for_each(|node| _ = peers.hear(node, None)));
    }
}

fn bus_broker(bus: &Bus) -> Result<Box<dyn Broker>> {
    let url = bus.url.clone();
    Ok(match url.expose().split_once("://") {
        Some(("nats" | "tls", _)) => {
            nats::Connector::new(&Nats { url, ..bus.nats.clone() })?.into_broker(None)
        }
        found if url.is_empty() || matches!(found, Some(("redis" | "rediss", _))) => {
            redis::Connector::new(&bus.redis())?.into_broker(None)
        }
        _ => bail!("it must look like nats://HOST:PORT or redis://HOST:PORT"),
    })
}
