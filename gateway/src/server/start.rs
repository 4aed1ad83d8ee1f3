//! Starting to serve, afresh or in the place of another process.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::internal::{self, Retirement};
use super::listeners::Listeners;
use super::supervisor::PidFile;
use super::threads::{Live, Reactors};
use super::upgrade::Predecessor;
use super::{Server, Setup, routes};
use crate::command::Commands;
use crate::limit::{Descriptors, Limits};
use crate::node::Identity;
use crate::settings::Settings;
use crate::source;
use crate::source::consumer::Consumers;

impl Server {
    /// Whatever can fail comes first, while a process that this one replaces can still go on.
    pub(super) async fn start(
        mut settings: Settings,
        extend: impl FnOnce(SocketAddr, &Commands) -> Result<Router>,
    ) -> Result<Self> {
        let (predecessor, identity, inherited) = match Predecessor::meet(&mut settings)? {
            Some((predecessor, identity, listeners)) => (Some(predecessor), identity, listeners),
            None => (None, Identity::random(), Vec::new()),
        };
        match settings.check_certificate() {
            // A fresh start has no better certificate to keep, and the clock may be wrong at boot.
            Err(error) if predecessor.is_none() => tracing::error!("{error}"),
            checked => checked?,
        }
        let config = settings.config.clone();
        source::ingest::check(&settings)?;
        let setup = Setup::of(&config)?;
        let consumers = Consumers::new(&config)?;
        let listeners = Listeners::bind(&config, inherited)?;
        let address = listeners.address()?;
        let pid_file = PidFile::draft(&config.pid_file)?;

        let reactors = Reactors::new(listeners.public, config.runtime.io_uring)?;
        let hub = Arc::new(reactors.hub(identity.hash_key()));
        let limits = Limits::new(descriptors()?, identity.hash_key(), config.limits.reply_bytes);
        setup.bus().filter(|_| predecessor.is_some()).inspect(|bus| bus.discard());
        let (node, engines) = setup.start(&identity, settings, hub, limits);
        let commands = Commands::new(node.clone());
        node.saved_revocations.load(&node.revocations).await?;
        tokio::spawn(commands.clone().tend_revocations());
        if config.has_emulation() {
            tokio::spawn(commands.clone().keep_introducing());
        }

        let mut public = extend(address, &commands)?.merge(routes::public(commands.clone()));
        let mut private = routes::internal(commands.clone());
        let for_backends =
            source::api::routes(commands.clone()).merge(source::ingest::routes(commands.clone()));
        match config.http_api.external {
            true => public = public.merge(for_backends),
            false => private = private.merge(for_backends),
        }
        let internal = listeners.internal.map(tokio::net::TcpListener::from_std).transpose()?;
        #[cfg(feature = "grpc")]
        let grpc = listeners.grpc.map(tokio::net::TcpListener::from_std).transpose()?;
        let all = public.clone().merge(private.clone());
        let reactors =
            reactors.start(&node, if internal.is_some() { public } else { all.clone() })?;
        #[cfg(feature = "grpc")]
        let all = all.merge(source::grpc::passed_routes(commands.clone()));

        let (callers, inherited) = mpsc::channel(1);
        match predecessor {
            Some(old) => old.replace(&node, &engines, &reactors, all, callers, pid_file).await?,
            None => pid_file.publish()?,
        }
        reactors.each(Live::carry_on).await;

        let (mut ports, (retired, retirement)) = (JoinSet::new(), watch::channel(None));
        let retirement = Retirement(retirement);
        #[cfg(feature = "grpc")]
        if let Some(listener) = grpc {
            tracing::info!(grpc_address = %listener.local_addr()?, "listening");
            let stop = futures_util::FutureExt::map(retirement.clone().begun(), drop);
            ports.spawn(source::grpc::serve(listener, commands.clone(), stop));
        }
        if let Some(listener) = internal {
            tracing::info!(internal_address = %listener.local_addr()?, "listening");
            ports.spawn(internal::serve(listener, inherited, private, retirement));
        }
        tracing::info!(%address, reactors = config.runtime.reactors, "listening");
        let (consuming, listeners) = (consumers.start(&commands), listeners.named);
        let retired = Some(retired);
        Ok(Self {
            node,
            identity,
            engines,
            reactors,
            listeners,
            consumers,
            consuming,
            ports,
            retired,
        })
    }
}

fn descriptors() -> Result<Descriptors> {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    Ok(Descriptors::new(limit, procfs::process::Process::myself()?.fd_count()?))
}
