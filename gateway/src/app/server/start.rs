//! Starting to serve, afresh or in the place of another process.

use std::sync::Arc;

use anyhow::Result;
use doorbell_core::hub::Hub;
use doorbell_core::limit::Descriptors;
use doorbell_core::{NodeIdentity, random};
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::supervisor::PidFile;
use super::{Demo, Server, routes};
use crate::app::config::Config;
use crate::app::{Gateway, Settings};
use crate::ingress::consumer::Consumers;
use crate::net::internal::{self, Retirement};
use crate::net::listeners::Listeners;
use crate::net::threads::{Live, Reactors};
use crate::upgrade::{Predecessor, Process};

impl Server {
    /// Starts to serve. The steps that can fail come first, so that after a failed upgrade the old
    /// process can still go on.
    pub(super) async fn start(mut config: Config, demo: Option<Demo<'_>>) -> Result<Self> {
        let mut predecessor = Predecessor::meet()?;
        let (mut identity, mut inherited) = (NodeIdentity(random::bytes()), Vec::new());
        if let Some(old) = &mut predecessor {
            (identity, inherited) = (old.identity.clone(), std::mem::take(&mut old.listeners));
            if std::mem::replace(&mut config.runtime.reactors, old.reactors) != old.reactors {
                tracing::warn!(
                    reactors = old.reactors,
                    "runtime.reactors changes only with a restart"
                );
            }
        }
        let settings = Settings::new(config.clone(), demo.is_some())?;
        match settings.check_certificate() {
            // A fresh start has no better certificate to keep, and the clock may be wrong at boot.
            Err(error) if predecessor.is_none() => tracing::error!("{error}"),
            checked => checked?,
        }
        let (broker, consumers) =
            (settings.broker()?, Consumers::new(&config.consumers, &config.socketio.redis)?);
        let (grpc, net) = (&config.grpc_api, &settings.net);
        let grpc = (grpc.address.as_str(), grpc.enabled.then_some(grpc.port));
        let listeners = Listeners::bind(net, grpc, inherited)?;
        let (address, pid_file) = (listeners.address()?, PidFile::draft(&config.pid_file)?);

        let reactors = Reactors::new(listeners.public, config.runtime.io_uring)?;
        let hub = Hub::new(&reactors.mailboxes, identity.hash_key());
        let gateway = Arc::new(Gateway::new(&identity, settings, hub, descriptors()?, broker));
        let Gateway { cluster, this_node, ingress, .. } = &*gateway;
        predecessor.as_ref().zip(cluster.link.as_ref()).inspect(|(old, link)| old.prepare(link));
        this_node.saved.load(&gateway.shared.revocations).await?;
        // A process that is replaced hands its reports over.
        predecessor.is_none().then(|| ingress.executor.reporter.load()).transpose()?;
        let link_task = cluster.link.as_ref().map(|link| link.start());
        tokio::spawn(cluster.memory.clone().sweep());
        tokio::spawn(cluster.coalescer.clone().keep_releasing());
        tokio::spawn(this_node.clone().tend_revocations());

        consumers.listen(ingress, predecessor.is_none() && cluster.link.is_none()).await;

        let (public, private) = routes::public_and_internal(&gateway);
        let public = public.merge(demo.map(|demo| demo(address, &gateway)).unwrap_or_default());
        let [internal, grpc] = [listeners.internal, listeners.grpc]
            .map(|it| it.map(TcpListener::from_std).transpose());
        let (internal, grpc, all) = (internal?, grpc?, public.clone().merge(private.clone()));
        let on_reactors = if internal.is_some() { public } else { all.clone() };
        let mut process = Process {
            reporter_task: None,
            identity,
            options: gateway.net.options.clone(),
            reactors: reactors.start(&gateway.net, on_reactors, &config.http_api.handler_prefix)?,
            listeners: listeners.named,
            cluster: cluster.clone(),
            link_task,
            executor: ingress.executor.clone(),
            this_node: this_node.clone(),
            metrics: gateway.upgrade_metrics.clone(),
        };
        #[cfg(feature = "grpc")]
        let all = all.merge(crate::ingress::grpc::passed_routes(ingress.clone()));

        let (idle, inherited) = mpsc::channel(1);
        let old_process = match predecessor {
            Some(old) => old.replace(&process, all, idle, || pid_file.publish()).await?,
            None => pid_file.publish().map(|()| drop(idle)).map(|()| None)?,
        };
        process.reporter_task =
            Some(tokio::spawn(ingress.executor.reporter.clone().run()).abort_handle());
        // Even with Socket.IO turned off, an upgrade may have brought some of its clients.
        let executor = ingress.executor.clone();
        tokio::spawn(async move { executor.forwarder.run().await });
        process.reactors.each(Live::serve).await;

        let (mut ports, (retired, retirement)) = (JoinSet::new(), watch::channel(None));
        let retirement = Retirement(retirement);
        if let Some(listener) = grpc {
            tracing::info!(grpc_address = %listener.local_addr()?, "listening");
            #[cfg(feature = "grpc")]
            let stop = futures_util::FutureExt::map(retirement.clone().begun(), drop);
            #[cfg(feature = "grpc")]
            ports.spawn(crate::ingress::grpc::serve(listener, ingress.clone(), stop));
        }
        if let Some(listener) = internal {
            tracing::info!(internal_address = %listener.local_addr()?, "listening");
            ports.spawn(internal::serve(listener, inherited, private, retirement));
        }
        tracing::info!(%address, reactors = config.runtime.reactors, "listening");
        let (consuming, retired) = (Some(consumers.start(ingress)), Some(retired));
        Ok(Self { gateway, process, old_process, consumers, consuming, ports, retired })
    }
}

fn descriptors() -> Result<Descriptors> {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    Ok(Descriptors::new(limit, procfs::process::Process::myself()?.fd_count()?))
}
