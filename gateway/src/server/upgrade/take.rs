//! The new process's side of an upgrade.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use prost::Message;
use tokio::sync::mpsc;

use super::link::{Lane, OUT_OF_TURN, Reader};
use super::{VARIABLE, calls};
use crate::node::{Identity, Node};
use crate::protocol::handover::{Hello, Note, Refusal, VERSION};
use crate::protocol::{Empty, Push};
use crate::reactor::Shipment;
use crate::server::engine::Engines;
use crate::server::internal::Caller;
use crate::server::listeners::Named;
use crate::server::supervisor::PidFile;
use crate::server::threads::{Live, Running, now};
use crate::settings::Settings;

/// The process that this one is to replace.
pub struct Predecessor {
    link: Lane,
    lanes: Vec<Lane>,
    hello: Hello,
}

impl Predecessor {
    /// Reads its greeting, if there is such a process, and fits `settings` to what cannot change.
    pub fn meet(settings: &mut Settings) -> Result<Option<(Self, Identity, Named)>> {
        let Some(link) = standard_input() else { return Ok(None) };
        let (Note::Hello(hello), lanes) = link.receive()? else { bail!(OUT_OF_TURN) };
        ensure!(
            (1..=VERSION).contains(&hello.version),
            "the state is of version {}, and this release reads versions 1 to {VERSION}",
            hello.version
        );
        ensure!(
            hello.personal_prefix == settings.personal_prefix,
            "the names of personal channels change only with a restart"
        );
        let identity = Identity(hello.identity[..].try_into().context("the node's identity")?);
        let listeners = hello.listeners.iter().map(|name| Ok((name.clone(), link.receive()?.1)));
        let listeners = listeners.collect::<Result<_>>()?;

        let reactors = NonZeroUsize::new(lanes.len()).context("no reactor's lane came")?;
        if std::mem::replace(&mut settings.config.runtime.reactors, reactors) != reactors {
            tracing::warn!(reactors, "runtime.reactors changes only with a restart");
        }
        // The kernel doubles a descriptor table as it fills, and each time waits for every core.
        // Asking for a high number has that done once, and before clients are waiting.
        let highest = hello.sockets.saturating_add(hello.sockets / 16).min(i32::MAX as u64);
        let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), highest as i32);
        let lanes = lanes.into_iter().map(Lane::new).collect();
        Ok(Some((Self { link, lanes, hello }, identity, listeners)))
    }

    /// Takes all that it has. The reactors must be frozen, and may be thawed once this succeeds.
    /// `router` answers the calls that it passes on afterwards, and `callers` gets the connections.
    pub async fn replace(
        self,
        node: &Arc<Node>,
        engines: &Engines,
        reactors: &Running,
        router: Router,
        callers: mpsc::Sender<Caller>,
        pid_file: PidFile<'_>,
    ) -> Result<()> {
        let (mut reader, mut writer) = self.link.into_link()?;
        let has_same_broker = self.hello.broker == engines.broker();
        // A broker that both are cut off from is no reason to keep the old process.
        if let Some(bus) =
            engines.bus.as_ref().filter(|_| self.hello.broker_is_up || !has_same_broker)
        {
            ensure!(bus.await_link().await, "cannot subscribe to {}", bus.describe());
        }
        let (settings, version) = (node.settings.get(), self.hello.version);
        let unpacking = reactors
            .each_with(self.lanes, move |reactor, lane| unpack(reactor, lane, version, &settings));
        writer.send(Note::Ready(Empty {})).await?;
        reader.expect(Note::Overlap(Empty {})).await?;
        if let Some(bus) = &engines.bus {
            bus.keep().await;
        }
        writer.send(Note::Overlap(Empty {})).await?;

        let unpacked = async { unpacking.await.into_iter().collect::<Result<Vec<_>>>() };
        let loading = load_store(&mut reader, node, engines, has_same_broker);
        let (mut lanes, ()) = tokio::try_join!(unpacked, loading)?;
        writer.send(Note::Loaded(Empty {})).await?;
        let Note::Commit(commit) = reader.receive().await? else { bail!(OUT_OF_TURN) };
        pid_file.publish()?;
        writer.send(Note::Serving(Empty {})).await?;

        if version == 1 {
            // It would wait for events for its TLS clients. Without the link it sends them away.
            writer.hang_up().await;
        } else {
            calls::take_callers(lanes.remove(0), callers);
            let draining = node.metrics.upgrade_draining_processes.clone();
            draining.set(1);
            tokio::spawn(async move {
                calls::answer(reader, writer, router).await;
                draining.set(0);
            });
        }
        let visits = commit.visits.iter().filter_map(|visit| Push::decode(&visit[..]).ok());
        engines.gate.announce_all(visits);
        if !has_same_broker {
            node.hub.report_gap();
        }
        if let Some(bus) = engines.bus.clone() {
            bus.take_over((commit.is_certain && has_same_broker).then_some(commit.consumed));
            tokio::spawn(async move { bus.end_overlap().await });
        }
        let pause = Duration::from_micros(commit.pause_us);
        node.metrics.upgrade_pause_seconds.set(pause.as_secs_f64());
        tracing::info!(clients = node.metrics.connections.get(), ?pause, "took over");
        Ok(())
    }
}

/// Tells the process that this one was to replace, if there is one, why it will not.
pub fn refuse_upgrade(error: &anyhow::Error) {
    if let Some(link) = standard_input() {
        let _ = link.send(Note::Refusal(Refusal { cause: format!("{error:#}") }), &[]);
    }
}

fn standard_input() -> Option<Lane> {
    std::env::var_os(VARIABLE)?;
    std::io::stdin().as_fd().try_clone_to_owned().ok().map(Lane::new)
}

fn unpack(reactor: &mut Live, lane: Lane, version: u32, settings: &Settings) -> Result<Lane> {
    let mut payloads = Vec::new();
    loop {
        let received = lane.receive()?;
        let keys = &if version > 1 { lane.receive_keys()? } else { Default::default() };
        match received {
            (Note::Parcel(parcel), sockets) => {
                reactor.unpack(now(), Shipment { parcel, keys, sockets }, &mut payloads)?
            }
            (Note::End(_), _) => {
                settings.tls.iter().try_for_each(|tls| tls.tickets.restore(keys))?;
                return Ok(lane);
            }
            _ => bail!(OUT_OF_TURN),
        }
    }
}

/// What came from another broker than ours says nothing of the events and nodes that are to come.
async fn load_store(
    reader: &mut Reader,
    node: &Node,
    engines: &Engines,
    has_same_broker: bool,
) -> Result<()> {
    let mut has_revocations = has_same_broker;
    loop {
        let store = match reader.receive().await? {
            Note::Store(store) => store,
            Note::End(_) => break,
            _ => bail!(OUT_OF_TURN),
        };
        store.revocations.iter().for_each(|revocation| node.revoke(revocation));
        has_revocations &= !store.lacks_revocations;
        if has_same_broker {
            store.histories.into_iter().for_each(|shard| engines.local.restore_histories(shard));
            if let Some(engine) = &engines.shared {
                engine.peers.introduce(store.peers);
            }
        }
    }
    node.revocations.set_complete(has_revocations || engines.shared.is_none());
    Ok(())
}
