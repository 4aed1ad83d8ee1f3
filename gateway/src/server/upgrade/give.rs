//! The old process's side of an upgrade.

use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use prost::Message;
use rustix::process::Pid;
use sd_notify::NotifyState;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::link::{Lane, Reader, STALL_MAX, Writer};
use super::{VARIABLE, calls};
use crate::command::Commands;
use crate::protocol::Empty;
use crate::protocol::handover::{Commit, Hello, Note, Store, VERSION};
use crate::reactor::Shipment;
use crate::server::Server;
use crate::server::supervisor::{PidFile, notify};
use crate::server::threads::Live;
use crate::settings::Settings;

impl Server {
    /// Has a new process take this one's place. If that fails, all goes on as before.
    pub(in crate::server) async fn hand_over(&mut self) -> Option<Pid> {
        tracing::info!(clients = self.node.metrics.connections.get(), "upgrading");
        let (mut child, lanes, mut reader, mut writer) =
            self.start_successor().await.inspect_err(|error| self.note_failure(error)).ok()?;
        let error = match self.give(&mut child, lanes, &mut reader, &mut writer).await {
            Ok(lane) => {
                self.retire(&child, reader, writer, lane).await;
                return Some(Pid::from_child(&child));
            }
            Err(error) => error,
        };
        // Without the commit it touches nothing, so clients need not wait for its end.
        self.carry_on().await;
        let last_word = timeout(LAST_WORD_MAX, reader.last_word()).await.ok().flatten();
        let _ = child.kill();
        let ending = spawn_blocking(move || child.wait()).await.ok().and_then(Result::ok);
        let error = last_word.unwrap_or(error);
        self.note_failure(&match ending {
            Some(status) => anyhow::anyhow!("{error:#} (it ended with {status})"),
            None => error,
        });
        None
    }

    async fn start_successor(&self) -> Result<(Child, Vec<Lane>, Reader, Writer)> {
        let settings = self.node.settings.get();
        ensure!(!settings.loopback_only, "the demo's secrets would not outlive its process");
        ensure!(std::process::id() != 1, "this is process 1, whose end would end its container");
        let pairs = (0..settings.config.runtime.reactors.get()).map(|_| Lane::pair());
        let (lanes, far_ends): (Vec<_>, Vec<_>) = pairs.collect::<Result<_, _>>()?;
        let hello = Hello {
            version: VERSION,
            identity: self.identity.0.to_vec().into(),
            listeners: self.listeners.iter().map(|(name, _)| name.clone()).collect(),
            sockets: self.node.limits.descriptors.sockets() as u64,
            personal_prefix: settings.personal_prefix.to_string(),
            broker: self.engines.broker(),
            broker_is_up: self.engines.bus.as_ref().is_some_and(|bus| bus.link().is_ok()),
        };
        // These few notes fit in the socket's buffer.
        let (link, far_end) = Lane::pair()?;
        link.send(Note::Hello(hello), &far_ends.iter().map(OwnedFd::as_fd).collect::<Vec<_>>())?;
        for (_, listeners) in &self.listeners {
            let listeners: Vec<_> = listeners.iter().map(OwnedFd::as_fd).collect();
            link.send(Note::Listeners(Empty {}), &listeners)?;
        }
        let (reader, writer) = link.into_link()?;

        // By the name that we were started under: the kernel's own record follows the old file.
        let mut arguments = std::env::args_os();
        let program = arguments.next().context("this process was started without a name")?;
        let mut command = Command::new(&program);
        command.args(arguments).env(VARIABLE, "1").stdin(far_end);
        let spawning = async { Ok(spawn_blocking(move || command.spawn()).await?) };
        let child = within(START_MAX, "start", spawning).await?;
        Ok((
            child.with_context(|| format!("cannot run {}", program.display()))?,
            lanes,
            reader,
            writer,
        ))
    }

    /// Returns the first reactor's lane, which is free again.
    async fn give(
        &mut self,
        child: &mut Child,
        lanes: Vec<Lane>,
        reader: &mut Reader,
        writer: &mut Writer,
    ) -> Result<Lane> {
        let bus = self.engines.bus.clone();
        within(START_MAX, "start", reader.expect(Note::Ready(Empty {}))).await?;
        if let Some(bus) = &bus {
            bus.count().await;
        }
        writer.send(Note::Overlap(Empty {})).await?;
        within(START_MAX, "hear the broker", reader.expect(Note::Overlap(Empty {}))).await?;
        if let Some(bus) = &bus {
            bus.round_trip().await;
        }
        self.settle().await;

        let paused = Instant::now();
        if !self.node.door.shut(STALL_MAX).await {
            // What is still inside will fail, and its sender may never try again.
            self.node.hub.report_gap();
        }
        self.consuming = JoinSet::new();
        let consumed = match &bus {
            Some(bus) => timeout(STALL_MAX, bus.stop_consuming())
                .await
                .context("this process is too far behind its broker")?,
            None => Some(Vec::new()),
        };
        self.engines.gate.shut();
        self.reactors.each(Live::freeze).await;
        let settings = self.node.settings.get();
        let packing =
            self.reactors.each_with(lanes, move |reactor, lane| pack(reactor, lane, &settings));
        self.send_store(writer).await?;
        let lane = packing.await.into_iter().collect::<Result<Vec<_>>>()?.remove(0);
        within(STALL_MAX, "load the connections", reader.expect(Note::Loaded(Empty {}))).await?;

        let pause_us = paused.elapsed().as_micros() as u64;
        let is_certain = consumed.is_some();
        let visits = self.engines.gate.visits().iter().map(Message::encode_to_vec).collect();
        let commit =
            Commit { is_certain, consumed: consumed.unwrap_or_default(), pause_us, visits };
        writer.send(Note::Commit(commit)).await?;
        let mut serving = pin!(reader.expect(Note::Serving(Empty {})));
        if let Ok(answer) = timeout(STALL_MAX, &mut serving).await {
            return answer.map(|()| lane);
        }
        // From now on only its death, with no word before it, shows that it has touched nothing.
        let _ = child.kill();
        serving.await.map(|()| lane).context("the new process did not answer the commit")
    }

    /// Gives handshakes, sessions that wait for a backend and large fan-outs a moment to finish.
    async fn settle(&self) {
        self.reactors.each(Live::settle).await;
        let deadline = Instant::now() + SETTLE_MAX;
        while self.reactors.each(|reactor| reactor.is_settled()).await.contains(&false)
            && Instant::now() < deadline
        {
            sleep(SETTLE_CHECK_INTERVAL).await;
        }
    }

    async fn send_store(&self, writer: &mut Writer) -> Result<()> {
        let revocations = &self.node.revocations;
        let store = Store {
            revocations: revocations.all(),
            lacks_revocations: !revocations.is_complete(),
            peers: self.engines.shared.iter().flat_map(|engine| engine.peers.known()).collect(),
            ..Store::default()
        };
        writer.send(Note::Store(store)).await?;
        for shard in self.engines.local.save_histories() {
            writer.send(Note::Store(Store { histories: vec![shard], ..Store::default() })).await?;
        }
        writer.send(Note::End(Empty {})).await
    }

    async fn carry_on(&mut self) {
        self.reactors.each(Live::carry_on).await;
        self.engines.gate.open();
        self.node.door.open();
        self.engines.bus.iter().for_each(|bus| bus.consume_again());
        if self.consuming.is_empty() {
            self.consuming = self.consumers.start(&Commands::new(self.node.clone()));
        }
        let path = &self.node.settings.get().config.pid_file;
        if let Err(error) = PidFile::draft(path).and_then(PidFile::publish) {
            tracing::error!("{error:#}");
        }
    }

    async fn retire(&mut self, child: &Child, reader: Reader, writer: Writer, lane: Lane) {
        notify(&[NotifyState::MainPid(child.id())]);
        let (callers, passing) = calls::pass_callers(lane);
        self.retired.take().map(|retired| retired.send(Some(callers)));
        self.ports.spawn(passing.map(drop));
        self.listeners.clear();
        self.engines.gate.abandon();
        self.node.door.lead_to(calls::pass_on(reader, writer));
        self.reactors.each(Live::retire).await;
        if let Some((bus, link)) = self.engines.bus.as_ref().zip(self.engines.link.take()) {
            bus.discard();
            tokio::spawn(async move {
                sleep(CALLS_END_WITHIN).await;
                link.abort();
            });
        }
        tracing::info!(pid = child.id(), "handed over");
    }

    fn note_failure(&self, error: &anyhow::Error) {
        self.node.metrics.upgrade_failures.inc();
        tracing::error!(cause = ?format!("{error:#}"), "cannot upgrade; this process goes on");
    }
}

fn pack(reactor: &mut Live, lane: Lane, settings: &Settings) -> Result<Lane> {
    let send = |Shipment { parcel, keys, sockets }: Shipment<&OwnedFd>| {
        let sockets: Vec<_> = sockets.into_iter().map(OwnedFd::as_fd).collect();
        lane.send(Note::Parcel(parcel), &sockets)?;
        Ok(lane.send_keys(keys)?)
    };
    let packed = reactor.pack(send).and_then(|()| {
        lane.send(Note::End(Empty {}), &[])?;
        let ticket_keys = settings.tls.as_ref().map(|tls| tls.tickets.save()).unwrap_or_default();
        Ok(lane.send_keys(&ticket_keys)?)
    });
    packed.map(|()| lane).context("the new process does not take the connections")
}

async fn within<T>(span: Duration, step: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(span, work)
        .await
        .with_context(|| format!("the new process did not {step} in {span:?}"))?
}

/// Clients are served meanwhile.
const START_MAX: Duration = Duration::from_secs(15);
/// A webhook's default timeout. New connections wait in the kernel's queue meanwhile.
const SETTLE_MAX: Duration = Duration::from_secs(1);
const SETTLE_CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// For calls to the broker that were under way.
const CALLS_END_WITHIN: Duration = Duration::from_secs(10);
/// A process that has failed says why at once.
const LAST_WORD_MAX: Duration = Duration::from_millis(500);
