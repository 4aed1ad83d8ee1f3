//! Putting the stages together as one process, and ending it.

mod engine;
mod internal;
mod listeners;
mod reload;
mod routes;
mod start;
mod supervisor;
mod threads;
mod upgrade;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::command::Commands;
use crate::config::Config;
use crate::node::{Identity, Node};
use crate::settings::Settings;
use crate::source::consumer::Consumers;
use engine::Engines;
use listeners::Named;
use supervisor::notify;
use threads::Running;

pub use engine::Setup;
pub use upgrade::refuse_upgrade;

struct Server {
    node: Arc<Node>,
    identity: Identity,
    engines: Engines,
    reactors: Running,
    listeners: Named,
    consumers: Consumers,
    /// They stop when this is aborted or dropped.
    consuming: JoinSet<Infallible>,
    /// The servers of the internal and gRPC ports, which end some time after `retired` is sent.
    ports: JoinSet<()>,
    retired: Option<watch::Sender<Option<mpsc::Sender<internal::Caller>>>>,
}

/// Serves until told to stop. `reread` gives the configuration on HUP. Once the port is bound,
/// `extend` may add routes to it.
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
    let mut hangup = signal(SignalKind::hangup())?;
    let mut user_2 = signal(SignalKind::user_defined2())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    let mut server = Server::start(settings, extend).await?;
    notify(&[NotifyState::Ready]);
    let successor = loop {
        tokio::select! {
            () = stop() => break None,
            _ = hangup.recv() => server.reload(reread()),
            _ = user_2.recv() => match server.hand_over().await {
                Some(successor) => break Some(successor),
                None => continue,
            },
        }
    };

    if let Some(successor) = successor {
        // Those that came during the upgrade were meant for the node.
        for (came, signal) in [
            (stop().now_or_never().is_some(), Signal::TERM),
            (hangup.recv().now_or_never().is_some(), Signal::HUP),
            (user_2.recv().now_or_never().is_some(), Signal::USR2),
        ] {
            came.then(|| kill_process(successor, signal));
        }
        tokio::select! {
            () = server.run_out() => {}
            () = stop() => {}
        }
        return Ok(());
    }

    notify(&[NotifyState::Stopping]);
    tokio::select! {
        () = server.drain() => {}
        () = stop() => {}
    }
    let pid_file = server.node.settings.get().config.pid_file.clone();
    if !pid_file.is_empty() {
        std::fs::remove_file(&pid_file).context("pid_file")?;
    }
    Ok(())
}

impl Server {
    fn reload(&self, loaded: Result<Config>) {
        let now = NotifyState::monotonic_usec_now();
        notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
        reload::apply(&self.node, loaded);
        notify(&[NotifyState::Ready]);
    }

    /// Completes when a process that has been replaced has answered its last callers.
    async fn run_out(&mut self) {
        let ports = std::mem::take(&mut self.ports).join_all();
        let sockets = self.await_none(|node| node.limits.descriptors.sockets());
        // A caller that stalls in a request, or is gone without a word, would never leave.
        let patience = self.node.settings.get().config.shutdown.timeout;
        let _ = timeout(patience, async { tokio::join!(ports, sockets) }).await;
        tracing::info!("the old process ends");
    }

    async fn drain(&mut self) {
        let node = &self.node;
        tracing::info!(clients = node.metrics.connections.get(), "draining");
        node.health.start_draining();
        // What comes from now on waits in its broker for a node that is staying.
        self.consuming.abort_all();
        let drained = self.await_none(|node| node.metrics.connections.get() as usize);
        if timeout(node.settings.get().config.shutdown.timeout, drained).await.is_err() {
            tracing::warn!("shutdown.timeout has passed");
        }
    }

    /// The process before this one may pass calls on to it, so this one waits for that too.
    async fn await_none(&self, count: impl Fn(&Node) -> usize) {
        while count(&self.node) > 0 || self.node.metrics.upgrade_draining_processes.get() > 0 {
            sleep(DRAIN_CHECK_INTERVAL).await;
        }
    }
}

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);
