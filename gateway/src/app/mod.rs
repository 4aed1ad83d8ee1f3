//! The program: its command line and configuration, the status page, and the wiring of all parts.

pub mod cli;
pub mod config;
pub mod log;

mod metrics;
mod open_descriptors;
mod server;
mod settings;
mod status;
mod system;

use std::sync::Arc;
use std::time::Instant;

use doorbell_cluster::{self as cluster, Cluster, Setup};
use doorbell_core::hub::Hub;
use doorbell_core::journal::Journal;
use doorbell_core::limit::{Descriptors, Limits};
use doorbell_core::metrics::Registry;
use doorbell_core::online::Online;
use doorbell_core::options::Current;
use doorbell_core::session::Shared;
use doorbell_core::{Ids, NodeIdentity, Revocations};
use open_descriptors::OpenDescriptors;
pub use settings::Settings;

use crate::ingress::{self, Ingress};
use crate::service::{
    self, Backend, Executor, Folder, Reporter, SavedRevocations, SessionCalls, ThisNode,
};
use crate::{net, upgrade};

/// All the parts of one process, each made with the handles that it needs. Only `app` sees this.
pub struct Gateway {
    pub settings: Current<Settings>,
    pub shared: Arc<Shared>,
    pub cluster: Arc<Cluster>,
    pub this_node: Arc<ThisNode>,
    pub ingress: Ingress,
    pub net: net::Handles,
    pub backend: Arc<Backend>,
    registry: Registry,
    metrics: Arc<metrics::Metrics>,
    cluster_metrics: Arc<cluster::Metrics>,
    upgrade_metrics: Arc<upgrade::Metrics>,
    open_descriptors: OpenDescriptors,
}

impl Gateway {
    pub fn new(
        identity: &NodeIdentity,
        settings: Settings,
        hub: Hub,
        descriptors: Descriptors,
        broker: Option<Setup>,
    ) -> Self {
        let (config, mut registry) = (&settings.config, Registry::with_prefix("doorbell"));
        registry.register_collector(Box::new(system::System(net::TcpMemory::open())));
        if config.endpoints.socketio.enabled {
            hub.open_rooms(Ids::new(identity));
        }
        let shared = Arc::new(Shared {
            hub,
            ids: Ids::new(identity),
            limits: Limits::new(descriptors, identity.hash_key(), config.limits.reply_bytes),
            revocations: Revocations::default(),
            journal: Journal::new(config.journal.size, identity.hash_key()),
            online: Online::new(settings.core.personal_prefix.clone()),
            metrics: doorbell_core::metrics::Metrics::new(&mut registry),
        });
        let (options, service_options) =
            (Current::new(settings.core.clone()), Current::new(settings.service.clone()));
        let has_engine = config.engine.r#type != cluster::options::EngineType::Memory;
        let this_node = Arc::new(ThisNode {
            shared: shared.clone(),
            options: options.clone(),
            service_options: service_options.clone(),
            saved: SavedRevocations::new(Folder::new(&config.state_dir), !has_engine).into(),
            started: Instant::now(),
        });
        let cluster_metrics = cluster::Metrics::new(&mut registry);
        let cluster =
            Cluster::start(broker, &shared, &options, this_node.clone(), cluster_metrics.clone());

        let backend_metrics = service::Metrics::new(&mut registry);
        let backend =
            Arc::new(Backend::new(service_options, config.limits.webhook_calls, backend_metrics));
        let folder = Folder::new(&config.state_dir);
        let reporter = Reporter::new(cluster.reports.clone(), options, backend.clone(), folder);

        let (coalescer, log, peers) =
            (cluster.coalescer.clone(), cluster.log.clone(), cluster.peers.clone());
        let executor =
            Arc::new(Executor::new(this_node.clone(), coalescer, log, peers, reporter.into()));
        let calls = SessionCalls { executor: executor.clone(), backend: backend.clone() };
        Self {
            net: net::Handles {
                shared: shared.clone(),
                services: Arc::new(calls),
                options: Current::new(settings.net.clone()),
                metrics: net::Metrics::new(&mut registry),
            },
            ingress: Ingress {
                executor,
                options: Current::new(settings.ingress.clone()),
                metrics: ingress::Metrics::new(&mut registry),
            },
            metrics: metrics::Metrics::new(&mut registry),
            upgrade_metrics: upgrade::Metrics::new(&mut registry),
            settings: Current::new(settings.into()),
            cluster: cluster.into(),
            open_descriptors: OpenDescriptors::new(),
            shared,
            this_node,
            backend,
            registry,
            cluster_metrics,
        }
    }

    /// Why a balancer should send no client here, if it should not.
    pub fn objection(&self) -> Option<String> {
        let matters = self.settings.get().config.bus.affects_readiness;
        self.shared.limits.health.objection(self.cluster.trouble().filter(|_| matters))
    }

    fn put_in_force(&self, settings: Settings) {
        self.this_node.options.set(settings.core.clone());
        self.this_node.service_options.set(settings.service.clone());
        self.ingress.options.set(settings.ingress.clone());
        self.net.options.set(settings.net.clone());
        self.settings.set(settings.into());
        self.ingress.executor.reporter.follow_options();
    }
}
