//! Choosing the log and the peers that the configuration asks for, and starting them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use doorbell_core::clock;
use doorbell_core::options::{Current, Options};
use doorbell_core::session::Shared;
use doorbell_wire::schema::handover::PeersState;

use crate::broker::Broker;
use crate::bus_log::BusLog;
use crate::coalescing::{Coalescer, Route};
use crate::engine_log::EngineLog;
use crate::local::LocalPeers;
use crate::options::{Bus, Engine, EngineType, Nats};
use crate::peers::BrokerPeers;
use crate::receiver::Receiver;
use crate::reports::Reports;
use crate::{Link, Log, MemoryLog, Metrics, Peers, Sink, nats, redis};

/// A broker and its subjects. Nothing is connected yet.
pub struct Setup {
    pub(crate) broker: Box<dyn Broker>,
    pub(crate) subjects: Subjects,
    /// The Unix time. From here on the node counts time itself.
    pub started: Duration,
}

pub(crate) struct Subjects {
    /// A plain bus stores nothing, and carries the JSON of other publishers too.
    pub is_bus: bool,
    /// What this node subscribes to. The first is that of the events, and the last its own.
    pub heard: Vec<String>,
    /// Where a node sends what is for every node.
    pub all_nodes: String,
    /// With a dot and a node's id after it, the subject of what is for that node alone.
    pub one_node: String,
}

/// A running node's part in the cluster.
pub struct Cluster {
    /// Events go to the log by way of this.
    pub coalescer: Arc<Coalescer>,
    pub log: Arc<dyn Log>,
    pub peers: Arc<dyn Peers>,
    /// The histories, unless an engine keeps them.
    pub memory: Arc<MemoryLog>,
    pub link: Option<Arc<Link>>,
    pub reports: Arc<Reports>,
    remote: Option<Arc<BrokerPeers>>,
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
        let subjects = Subjects { is_bus: true, heard, all_nodes: nodes.clone(), one_node: nodes };
        Self { broker, subjects, started: clock::unix() }
    }

    /// `root` is the prefix and the format's version. The endings are those of the events' subject,
    /// as it is subscribed to and as it is sent to.
    pub fn engine(broker: Box<dyn Broker>, root: &str, endings: [&str; 2]) -> Self {
        let [heard, all_nodes] = endings.map(|ending| format!("{root}.events{ending}"));
        let (heard, one_node) = (vec![heard], format!("{root}.nodes"));
        let subjects = Subjects { is_bus: false, heard, all_nodes, one_node };
        Self { broker, subjects, started: clock::unix() }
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
        let local = LocalPeers {
            shared: shared.clone(),
            options: options.clone(),
            memory: memory.clone(),
            has_engine: setup.as_ref().is_some_and(|setup| !setup.subjects.is_bus),
            sink,
        };
        let Some(mut setup) = setup else {
            return Self {
                coalescer: Coalescer::new(
                    memory.clone(),
                    local.clone(),
                    Route::Alone,
                    metrics.clone(),
                ),
                reports: Reports::new(shared, options, None, metrics),
                log: memory.clone(),
                peers: Arc::new(local),
                memory,
                link: None,
                remote: None,
            };
        };

        metrics.bus_configured.set(1);
        let Subjects { is_bus, ref mut heard, ref one_node, .. } = setup.subjects;
        shared.revocations.set_complete(is_bus);
        heard.push(format!("{one_node}.{}", shared.ids.node));
        let link = Link::new(setup, &shared.ids, local.sink.name(), limits.pending_event_bytes);
        let link = Arc::new(link);
        let peers = BrokerPeers::start(link.clone(), local, metrics.clone());
        let log: Arc<dyn Log> = match is_bus {
            true => Arc::new(BusLog(peers.clone())),
            false => Arc::new(EngineLog::new(link.clone(), metrics.clone())),
        };
        let reports = Reports::new(shared, options, Some(link.clone()), metrics.clone());
        let coalescer =
            Coalescer::new(log.clone(), peers.local.clone(), Route::of(&peers), metrics.clone());
        tokio::spawn(
            Receiver::new(peers.clone(), coalescer.clone(), reports.clone(), metrics).run(),
        );
        Self {
            coalescer,
            log,
            reports,
            peers: peers.clone(),
            memory,
            link: Some(link),
            remote: Some(peers),
        }
    }

    /// Why the node is not fit for clients, if it does not hear its broker or has yet to get the
    /// revocations.
    pub fn trouble(&self) -> Option<String> {
        self.remote.as_ref()?.trouble()
    }

    pub fn has_engine(&self) -> bool {
        self.remote.as_ref().is_some_and(|peers| !peers.is_bus())
    }

    /// What the next process must know of the other nodes and their commands.
    pub fn save_peers(&self) -> Option<PeersState> {
        self.remote.as_ref().map(|peers| peers.save())
    }

    pub fn restore_peers(&self, saved: PeersState) {
        if let Some(peers) = &self.remote {
            peers.restore(saved);
        }
    }
}

fn bus_broker(bus: &Bus) -> Result<Box<dyn Broker>> {
    let url = bus.url.clone();
    Ok(match url.expose().split_once("://").map(|(scheme, _)| scheme) {
        Some("nats" | "tls") => {
            nats::Connector::new(&Nats { url, ..bus.nats.clone() })?.into_broker(None)
        }
        scheme if url.is_empty() || scheme.is_some_and(|it| it.starts_with("redis")) => {
            redis::Connector::new(&bus.redis())?.into_broker(None)
        }
        _ => bail!("it must look like nats://HOST:PORT or redis://HOST:PORT"),
    })
}
