//! The life of a serving process: its start, the signals that it obeys, and its end.

mod reload;
mod routes;
mod start;
mod supervisor;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use doorbell_core::limit::Descriptors;
use futures_util::FutureExt;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use sd_notify::NotifyState;
use supervisor::{PidFile, notify};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Gateway;
use super::config::Config;
use crate::ingress::consumer::{Consumers, Consuming};
use crate::net::internal::Retired;
use crate::upgrade::Process;

struct Server {
    gateway: Arc<Gateway>,
    process: Process,
    /// The task that answers the last calls of the process that this one replaced.
    old_process: Option<JoinHandle<()>>,
    consumers: Consumers,
    consuming: Option<Consuming>,
    /// The servers of the internal and gRPC ports, which end some time after `retired` is sent.
    ports: JoinSet<()>,
    retired: Option<Retired>,
}

/// Reads the configuration again, on HUP.
type Reread<'a> = dyn Fn() -> Result<Config> + 'a;
/// Gives the demo's routes, once the port is bound.
pub type Demo<'a> = &'a dyn Fn(SocketAddr, &Arc<Gateway>) -> Router;

/// Serves until told to stop.
///
/// The calling thread becomes the control plane: bus links, the router and the internal port.
pub fn run(config: Config, reread: &Reread, demo: Option<Demo>) -> Result<()> {
    // The soft limit is 1,024 on most systems, only for the sake of programs that use select.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(config, reread, demo));
    runtime.shutdown_background();
    served
}

async fn serve(config: Config, reread: &Reread<'_>, demo: Option<Demo<'_>>) -> Result<()> {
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

    let mut server = Server::start(config, demo).await?;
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
        // Signals that came during the upgrade were meant for the node.
        for (came, signal) in [
            (stop().now_or_never().is_some(), Signal::TERM),
            (hangup.recv().now_or_never().is_some(), Signal::HUP),
            (user_2.recv().now_or_never().is_some(), Signal::USR2),
        ] {
            came.then(|| kill_process(successor, signal));
        }
        tokio::select! {
            () = server.await_last_callers() => {}
            () = stop() => {}
        }
        return Ok(());
    }

    notify(&[NotifyState::Stopping]);
    tokio::select! {
        () = server.drain() => {}
        () = stop() => {}
    }
    server.gateway.ingress.executor.reporter.finish().await;
    server.consumers.await_leaving().await;
    if let Some(link) = &server.gateway.cluster.link {
        link.leave().await;
    }
    let pid_file = server.gateway.settings.get().config.pid_file.clone();
    if !pid_file.is_empty() {
        std::fs::remove_file(&pid_file).context("pid_file")?;
    }
    Ok(())
}

impl Server {
    fn reload(&self, loaded: Result<Config>) {
        let now = NotifyState::monotonic_usec_now();
        notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
        reload::apply(&self.gateway, loaded);
        notify(&[NotifyState::Ready]);
    }

    /// Returns the process that has taken this one's place, unless the upgrade failed.
    async fn hand_over(&mut self) -> Option<Pid> {
        let Some(successor) = self.process.hand_over(|| self.consuming = None).await else {
            self.consuming.get_or_insert_with(|| self.consumers.start(&self.gateway.ingress));
            let written = PidFile::draft(&self.gateway.settings.get().config.pid_file)
                .and_then(PidFile::publish);
            written.unwrap_or_else(|error| tracing::error!("{error:#}"));
            return None;
        };
        let pid = Pid::from_child(&successor.child);
        notify(&[NotifyState::MainPid(successor.child.id())]);
        let passing = self.process.retire(successor, self.retired.take()?).await;
        self.ports.spawn(passing.map(drop));
        Some(pid)
    }

    /// Completes when a process that has been replaced has answered its last callers.
    async fn await_last_callers(&mut self) {
        let ports = std::mem::take(&mut self.ports).join_all();
        let sockets = self.await_none(Descriptors::sockets);
        // A caller that stalls in a request, or is gone without a word, would never leave.
        let patience = self.gateway.settings.get().config.shutdown.timeout;
        let _ = timeout(patience, async { tokio::join!(ports, sockets) }).await;
        self.consumers.await_leaving().await;
        tracing::info!("the old process ends");
    }

    async fn drain(&mut self) {
        let limits = &self.gateway.shared.limits;
        tracing::info!(clients = limits.descriptors.clients(), "draining");
        self.gateway.cluster.coalescer.stop_holding().await;
        limits.health.start_draining();
        // What comes from now on waits in its broker for a node that is staying.
        self.consuming.iter_mut().for_each(|it| it.durable.abort_all());
        let drained = self.await_none(Descriptors::clients);
        if timeout(self.gateway.settings.get().config.shutdown.timeout, drained).await.is_err() {
            tracing::warn!("shutdown.timeout has passed");
        }
    }

    /// Waits until `count` is zero, and until the process that this one replaced has ended, since
    /// that process may still pass calls on.
    async fn await_none(&self, count: fn(&Descriptors) -> usize) {
        let has_old_process = || self.old_process.as_ref().is_some_and(|task| !task.is_finished());
        while count(&self.gateway.shared.limits.descriptors) > 0 || has_old_process() {
            sleep(DRAIN_CHECK_INTERVAL).await;
        }
    }
}

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);
