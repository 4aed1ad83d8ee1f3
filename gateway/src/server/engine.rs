//! Choosing the engine, and starting what feeds it.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::task::AbortHandle;

use crate::bus::{Broker, Bus};
use crate::config::Config;
use crate::engine::shared::{self, Names, SharedEngine};
use crate::engine::{self, Engine, Gate, MemoryEngine, RelayEngine};
use crate::hub::Hub;
use crate::limit::Limits;
use crate::node::{Identity, Node};
use crate::ops::Metrics;
use crate::settings::Settings;
use crate::source;

/// How a node is tied to others. Nothing is connected yet.
pub enum Setup {
    Alone,
    Bus(Arc<Bus>),
    Shared(Arc<Bus>, Names),
}

/// A running node's engine, in the parts that an upgrade deals with.
pub struct Engines {
    pub gate: Arc<Gate>,
    pub local: Arc<MemoryEngine>,
    pub shared: Option<Arc<SharedEngine>>,
    pub bus: Option<Arc<Bus>>,
    /// The task that keeps the link to the broker.
    pub link: Option<AbortHandle>,
}

impl Setup {
    pub fn of(config: &Config) -> Result<Self> {
        if let Some((bus, names)) = shared::broker(config)? {
            return Ok(Self::Shared(bus.into(), names));
        }
        if config.bus.url.is_empty() {
            return Ok(Self::Alone);
        }
        let broker = Broker::from_url(config.bus.url.expose()).context("bus.url")?;
        let subjects = engine::subjects(&config.bus.subject);
        Ok(Self::Bus(Bus::new(broker, subjects, config.limits.pending_event_bytes).into()))
    }

    pub fn bus(&self) -> Option<&Arc<Bus>> {
        match self {
            Self::Alone => None,
            Self::Bus(bus) | Self::Shared(bus, _) => Some(bus),
        }
    }

    pub fn start(
        self,
        identity: &Identity,
        settings: Settings,
        hub: Arc<Hub>,
        limits: Limits,
    ) -> (Arc<Node>, Engines) {
        let (config, metrics) = (&settings.config, Arc::new(Metrics::new()));
        let local =
            Arc::new(MemoryEngine::new(hub.clone(), config.limits.history_bytes, metrics.clone()));
        tokio::spawn(local.clone().sweep());
        let (bus, mut shared) = (self.bus().cloned(), None);
        let engine: Arc<dyn Engine> = match self {
            Self::Alone => local.clone(),
            Self::Bus(bus) => Arc::new(RelayEngine { bus, local: local.clone() }),
            Self::Shared(bus, names) => {
                let (uid, local, metrics) = (identity.uid(), local.clone(), metrics.clone());
                shared.insert(SharedEngine::start(bus, names, config, &uid, local, metrics)).clone()
            }
        };
        let is_cut_off = bus.is_some() && config.bus.affects_readiness;
        let gate = Arc::new(Gate::new(engine));
        let node = Arc::new(Node::new(identity, settings, hub, gate.clone(), limits, metrics));
        node.health.set_cut_off(is_cut_off);
        node.metrics.bus_configured.set(bus.is_some().into());
        node.revocations.set_complete(shared.is_none());
        if let Some(engine) = &shared {
            tokio::spawn(source::cluster::consume(node.clone(), engine.clone()));
        } else if let Some(bus) = &bus {
            tokio::spawn(source::bus::consume(bus.clone(), node.clone(), local.clone()));
        }
        let link = bus.as_ref().map(Bus::start);
        (node, Engines { gate, local, shared, bus, link })
    }
}

impl Engines {
    /// Two processes can pass a subscription on only if they agree on this.
    pub fn broker(&self) -> String {
        self.bus.as_ref().map(|bus| bus.describe()).unwrap_or_default()
    }
}
