//! The new process's side of an upgrade.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use doorbell_cluster::{Link, Sink, record};
use doorbell_core::NodeIdentity;
use doorbell_wire::handover::VERSION;
use doorbell_wire::schema::client::Empty;
use doorbell_wire::schema::handover::handover_message::Body;
use doorbell_wire::schema::handover::{Hello, Refusal};
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::channel::{AsyncChannel, Channel, OUT_OF_TURN};
use super::{Process, VARIABLE, calls};
use crate::net::Options;
use crate::net::internal::IdleConnection;
use crate::net::listeners::Named;
use crate::net::reactor::Packed;
use crate::net::threads::{Live, now};

/// The process that this one is to replace.
pub struct Predecessor {
    pub identity: NodeIdentity,
    pub listeners: Named,
    /// This process must have as many.
    pub reactors: NonZeroUsize,
    main: Channel,
    channels: Vec<Channel>,
    hello: Hello,
}

impl Predecessor {
    /// Reads its hello, if there is such a process.
    pub fn meet() -> Result<Option<Self>> {
        let Some(main) = standard_input() else { return Ok(None) };
        let (Body::Hello(hello), channels) = main.receive()? else { bail!(OUT_OF_TURN) };
        let version = hello.version;
        if !(1..=VERSION).contains(&version) {
            bail!(
                "the state is of version {version}, and this release reads versions 1 to {VERSION}"
            );
        }
        let identity = NodeIdentity(hello.identity[..].try_into().context("the node's identity")?);
        let listeners = hello.listeners.iter().map(|name| Ok((name.clone(), main.receive()?.1)));
        let listeners = listeners.collect::<Result<_>>()?;
        let reactors = NonZeroUsize::new(channels.len()).context("no reactor's socket came")?;
        // The kernel doubles a descriptor table as it fills, and each time waits for every core.
        // Asking for a high number has that done once, and before clients are waiting.
        let highest = hello.sockets.saturating_add(hello.sockets / 16).min(i32::MAX as u64);
        let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), highest as i32);
        let channels = channels.into_iter().map(Channel::new).collect();
        Ok(Some(Self { identity, listeners, reactors, main, channels, hello }))
    }

    /// To be called before `link` is started.
    pub fn prepare(&self, link: &Link) {
        link.discard();
        if link.has_events_of(&self.hello.broker) {
            link.set_announced_servers(&self.hello.announced_servers);
        }
    }

    /// Takes over the old process's connections and state. The reactors must be frozen, and may be
    /// thawed once this succeeds. `at_commit` is the last step that may fail.
    ///
    /// Afterwards `router` answers the calls that the old process passes on, and `idle` gets its
    /// connections on the internal port. Returns the task that answers, which ends with the old
    /// process.
    pub async fn replace(
        self,
        process: &Process,
        router: Router,
        idle: mpsc::Sender<IdleConnection>,
        at_commit: impl FnOnce() -> Result<()>,
    ) -> Result<Option<JoinHandle<()>>> {
        let Process { executor, metrics, .. } = process;
        let Hello { version, broker, broker_is_up, personal_prefix, .. } = self.hello;
        let (options, link) = (process.options.get(), &process.cluster.link);
        let has_same_names = personal_prefix == options.core.personal_prefix;
        ensure!(has_same_names, "the names of personal channels change only with a restart");
        let mut main = self.main.into_async()?;
        let has_same_broker =
            link.as_ref().map_or(broker.is_empty(), |link| link.has_events_of(&broker));
        // A broker that both are cut off from is no reason to keep the old process.
        if let Some(link) = link.as_ref().filter(|_| broker_is_up || !has_same_broker) {
            ensure!(link.await_connection().await, "cannot subscribe to {}", link.describe());
        }
        let unpacking = (process.reactors).each_with(self.channels, move |reactor, channel| {
            unpack(reactor, channel, version, &options)
        });
        main.send(Body::Ready(Empty {})).await?;
        main.expect(Body::Overlap(Empty {})).await?;
        if let Some(link) = link {
            link.keep().await;
        }
        main.send(Body::Overlap(Empty {})).await?;

        let unpacked = async { unpacking.await.into_iter().collect::<Result<Vec<_>>>() };
        let loading = load_state(&mut main, process, has_same_broker);
        let (mut channels, ()) = tokio::try_join!(unpacked, loading)?;
        main.send(Body::Loaded(Empty {})).await?;
        let Body::Commit(commit) = main.receive().await? else { bail!(OUT_OF_TURN) };
        at_commit()?;
        main.send(Body::Serving(Empty {})).await?;

        let mut answering = None;
        if version == 1 {
            // An old process of version 1 would keep its TLS clients, with no events for them. It
            // closes them once this process hangs up.
            main.hang_up().await;
        } else {
            calls::take_connections(channels.remove(0), idle);
            let draining = metrics.upgrade_draining_processes.clone();
            draining.set(1);
            answering =
                Some(tokio::spawn(calls::answer(main, router).map(move |()| _ = draining.set(0))));
        }
        let announcements = commit.announcements.iter().filter_map(|it| record::event(it, 0).ok());
        announcements.for_each(|event| executor.gate.announce(event));
        if !has_same_broker {
            executor.shared.hub.report_gap();
        }
        if let Some(link) = link.clone() {
            link.take_over((commit.is_certain && has_same_broker).then_some(commit.consumed));
            tokio::spawn(async move { link.end_overlap().await });
        }
        let pause = Duration::from_micros(commit.pause_us);
        metrics.upgrade_pause_seconds.set(pause.as_secs_f64());
        tracing::info!(clients = executor.shared.limits.descriptors.clients(), ?pause, "took over");
        Ok(answering)
    }
}

/// Tells the process that this one was to replace, if there is one, why it will not.
pub fn refuse(error: &anyhow::Error) {
    if let Some(main) = standard_input() {
        let _ = main.send(Body::Refusal(Refusal { cause: format!("{error:#}") }), &[]);
    }
}

fn standard_input() -> Option<Channel> {
    std::env::var_os(VARIABLE)?;
    std::io::stdin().as_fd().try_clone_to_owned().ok().map(Channel::new)
}

fn unpack(live: &mut Live, channel: Channel, version: u32, options: &Options) -> Result<Channel> {
    let mut payloads = Vec::new();
    loop {
        let received = channel.receive()?;
        let keys = &if version > 1 { channel.receive_keys()? } else { Default::default() };
        match received {
            (Body::Connections(batch), sockets) => {
                live.unpack(now(), Packed { batch, keys, sockets }, &mut payloads)?
            }
            (Body::End(_), _) => {
                options.tls.iter().try_for_each(|tls| tls.tickets.restore(keys))?;
                return Ok(channel);
            }
            _ => bail!(OUT_OF_TURN),
        }
    }
}

/// Loads the state that the old process sends. If that process used another broker, its histories
/// and peers do not apply here, and are skipped.
async fn load_state(main: &mut AsyncChannel, process: &Process, same_broker: bool) -> Result<()> {
    let (Process { cluster, this_node, .. }, mut has_revocations) = (process, same_broker);
    let mut knows_users = false;
    loop {
        let state = match main.receive().await? {
            Body::State(state) => state,
            Body::End(_) => break,
            _ => bail!(OUT_OF_TURN),
        };
        state.revocations.into_iter().for_each(|it| _ = this_node.revoke(&it.into()));
        has_revocations &= !state.lacks_revocations;
        if let Some(part) = state.reports {
            knows_users |= part.knows_users;
            cluster.reports.restore(part);
        }
        if let Some(ring) = state.journal {
            this_node.shared.journal.restore(ring.index as usize, ring.rings as usize, ring.into());
        }
        if same_broker {
            state.histories.into_iter().for_each(|shard| cluster.memory.restore(shard));
            state.peers.into_iter().for_each(|peers| cluster.restore_peers(peers));
        }
    }
    if !knows_users {
        cluster.reports.announce_users();
    }
    this_node.shared.revocations.set_complete(has_revocations || !cluster.has_engine());
    Ok(())
}
