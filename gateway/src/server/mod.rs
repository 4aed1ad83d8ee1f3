//! Putting the stages together as one process, and ending it.

mod engine;
mod listeners;
mod reload;
mod routes;
mod threads;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::command::Commands;
use crate::config::Config;
use crate::limit::{Descriptors, Limits};
use crate::node::Node;
use crate::settings::Settings;
use crate::source;
use listeners::Listeners;
use threads::Reactors;

pub use engine::Setup;

/// Serves until told to stop. `reread` gives the configuration on HUP. Once the port is bound, `extend` may add routes to it.
///
/// The calling thread becomes the control plane: bus links, the router and the internal port.
pub fn run(
    settings: Settings,
    reread: impl Fn() -> Result<Config>,
    extend: impl FnOnce(SocketAddr, &Commands) -> Result<Router>,
) -> Result<()> {
    // The soft limit is 1,024 on most systems, only for the sake of programs that use select.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(settings, reread, extend));
    runtime.shutdown_background();
    served
}

async fn serve(
    settings: Settings,
    reread: impl Fn() -> Result<Config>,
    extend: impl FnOnce(SocketAddr, &Commands) -> Result<Router>,
) -> Result<()> {
    let config = settings.config.clone();
    source::ingest::check(&settings)?;
    let setup = Setup::of(&config)?;
    let consumers = source::consumer::Consumers::new(&config)?;
    let listeners = Listeners::bind(&config)?;
    let address = listeners.address()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut user_2 = signal(SignalKind::user_defined2())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let reactors = Reactors::new(listeners.public)?;
    let limits = Limits { descriptors: descriptors()?, ..Limits::default() };
    let node = setup.start(settings, Arc::new(reactors.hub()), limits);

    let commands = Commands::new(node.clone());
    let consuming = consumers.start(&commands);
    #[cfg(feature = "grpc")]
    if let Some(listener) = listeners.grpc {
        tracing::info!(grpc_address = %listener.local_addr()?, "listening");
        tokio::spawn(source::grpc::serve(listener.try_into()?, commands.clone()));
    }
    let mut public = extend(address, &commands)?.merge(routes::public(commands.clone()));
    let mut internal = routes::internal(commands.clone());
    tokio::spawn(commands.clone().sweep_revocations());
    let for_backends =
        source::api::routes(commands.clone()).merge(source::ingest::routes(commands.clone()));
    match config.http_api.external {
        true => public = public.merge(for_backends),
        false => internal = internal.merge(for_backends),
    }
    match listeners.internal {
        Some(listener) => {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tracing::info!(internal_address = %listener.local_addr()?, "listening");
            tokio::spawn(axum::serve(listener, internal).into_future());
        }
        None => public = public.merge(internal),
    }
    reactors.start(&node, public)?;
    if !config.pid_file.is_empty() {
        std::fs::write(&config.pid_file, format!("{}\n", std::process::id()))
            .context("pid_file")?;
    }
    tracing::info!(%address, reactors = config.runtime.reactors, "listening");

    let mut stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    loop {
        tokio::select! {
            () = stop() => break,
            // Left to its default, it would end the process and drop every client at once.
            _ = user_2.recv() => tracing::warn!("ignoring USR2: this version cannot hand over to another"),
            _ = hangup.recv() => reload::apply(&node, reread()),
        }
    }
    // What comes from now on waits in its broker for a node that is staying.
    drop(consuming);
    tokio::select! {
        () = drain(&node) => {}
        () = sleep(node.settings.get().config.shutdown.timeout) => tracing::warn!("shutdown.timeout has passed"),
        () = stop() => {}
    }
    if !config.pid_file.is_empty() {
        std::fs::remove_file(&config.pid_file).context("pid_file")?;
    }
    Ok(())
}

async fn drain(node: &Node) {
    tracing::info!(clients = node.metrics.connections.get(), "draining");
    node.health.start_draining();
    while node.metrics.connections.get() > 0 {
        sleep(DRAIN_CHECK_INTERVAL).await;
    }
}

fn descriptors() -> Result<Descriptors> {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    Ok(Descriptors::new(limit, procfs::process::Process::myself()?.fd_count()?))
}

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);
