//! Choosing the engine, and starting what feeds it.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::bus::{Broker, Bus};
use crate::config::Config;
use crate::engine::shared::{self, Names, SharedEngine};
use crate::engine::{self, Engine, MemoryEngine, RelayEngine};
use crate::hub::Hub;
use crate::limit::Limits;
use crate::node::Node;
use crate::ops::Metrics;
use crate::settings::Settings;
use crate::source;

/// How a node is tied to others. Nothing is connected yet.
pub enum Setup {
    Alone,
    Bus(Bus),
    Shared(Bus, Names),
}

impl Setup {
    pub fn of(config: &Config) -> Result<Self> {
        if let Some((bus, names)) = shared::broker(config)? {
            return Ok(Self::Shared(bus, names));
        }
        if config.bus.url.is_empty() {
            return Ok(Self::Alone);
        }
        let broker = Broker::from_url(config.bus.url.expose()).context("bus.url")?;
        Ok(Self::Bus(Bus::new(broker, engine::subjects(&config.bus.subject))))
    }

    pub fn start(self, settings: Settings, hub: Arc<Hub>, limits: Limits) -> Arc<Node> {
        let (config, uid, metrics) =
            (settings.config.clone(), Node::new_uid(), Arc::new(Metrics::new()));
        let local =
            Arc::new(MemoryEngine::new(hub.clone(), config.limits.history_bytes, metrics.clone()));
        tokio::spawn(local.clone().sweep());
        let node = |engine: Arc<dyn Engine>| {
            Arc::new(Node::new(uid.clone(), settings, hub, engine, limits, metrics.clone()))
        };
        let listen = |bus: &Arc<Bus>, node: &Node| {
            node.health.set_cut_off(config.bus.affects_readiness);
            bus.start(config.limits.pending_event_bytes)
        };
        match self {
            Self::Alone => node(local),
            Self::Bus(bus) => {
                let bus = Arc::new(bus);
                let node = node(Arc::new(RelayEngine { bus: bus.clone(), local: local.clone() }));
                tokio::spawn(source::bus::consume(listen(&bus, &node), node.clone(), local));
                node
            }
            Self::Shared(bus, names) => {
                let engine = SharedEngine::start(
                    Arc::new(bus),
                    names,
                    &config,
                    &uid,
                    local,
                    metrics.clone(),
                );
                let node = node(engine.clone());
                node.revocations.set_complete(false);
                tokio::spawn(source::cluster::consume(
                    listen(&engine.bus, &node),
                    node.clone(),
                    engine,
                ));
                node
            }
        }
    }
}
