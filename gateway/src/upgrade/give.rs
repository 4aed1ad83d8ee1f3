//! The old process's side of an upgrade.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use doorbell_cluster::record;
use doorbell_core::journal;
use doorbell_wire::handover::VERSION;
use doorbell_wire::schema::client::Empty;
use doorbell_wire::schema::each;
use doorbell_wire::schema::handover::handover_message::Body;
use doorbell_wire::schema::handover::{Commit, Hello, JournalRing, NodeState};
use futures_util::FutureExt;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::channel::{AsyncChannel, Channel, STALL_MAX};
use super::{Process, VARIABLE, calls};
use crate::net;
use crate::net::internal::Retired;
use crate::net::reactor::Packed;
use crate::net::threads::Live;
use crate::service::Pause;

/// The process that has taken this one's place, and the ways to it.
pub struct Successor {
    pub child: Child,
    main: AsyncChannel,
    /// One for each reactor. Once the connections have moved, only the first is left.
    channels: Vec<Channel>,
    /// These guards stop this process from sending and saving reports while the new one may take
    /// over.
    pauses: Vec<Pause>,
}

impl Process {
    /// Has a new process take this one's place. If that fails, all goes on as before, and what
    /// `stop_consumers` has stopped must be started again.
    pub async fn hand_over(&self, stop_consumers: impl FnOnce()) -> Option<Successor> {
        tracing::info!(clients = self.executor.shared.limits.descriptors.clients(), "upgrading");
        let mut new = self.start_successor().await.inspect_err(|it| self.log_failure(it)).ok()?;
        let Err(error) = self.give(&mut new, stop_consumers).await else { return Some(new) };
        // The new process touches no socket before the commit, so this one can serve again without
        // waiting for the new one to end.
        self.reactors.each(Live::serve).await;
        self.executor.gate.open();
        self.cluster.coalescer.hold_again();
        new.pauses.clear();
        self.cluster.link.iter().for_each(|link| link.consume_again());
        let refusal = timeout(REFUSAL_WAIT_MAX, new.main.unread_refusal()).await.ok().flatten();
        let _ = new.child.kill();
        let status = spawn_blocking(move || new.child.wait()).await.ok().and_then(Result::ok);
        let ending = status.map(|status| format!(" (it ended with {status})")).unwrap_or_default();
        self.log_failure(&anyhow::anyhow!("{:#}{ending}", refusal.unwrap_or(error)));
        None
    }

    /// Lets go of all that has moved. The result ends when the internal port's idle connections
    /// have all been passed on.
    pub async fn retire(&mut self, mut new: Successor, retired: Retired) -> JoinHandle<()> {
        self.reporter_task.take().inspect(|task| task.abort());
        // A process that has been replaced must not seem to lose its users.
        self.executor.shared.online.configure(None);
        let (idle, passing) = calls::pass_connections(new.channels.remove(0));
        let _ = retired.send(Some(idle));
        self.listeners.clear();
        self.executor.gate.lead_to(calls::pass_on(new.main).await);
        self.reactors.each(Live::retire).await;
        if let Some((link, task)) = self.cluster.link.as_ref().zip(self.link_task.take()) {
            link.discard();
            link.leave().await;
            tokio::spawn(sleep(CALLS_END_WITHIN).map(move |()| task.abort()));
        }
        tracing::info!(pid = new.child.id(), "handed over");
        passing
    }

    async fn start_successor(&self) -> Result<Successor> {
        let (options, link) = (self.options.get(), self.cluster.link.as_ref());
        ensure!(!options.wire.loopback_only, "the demo's secrets would not outlive its process");
        ensure!(std::process::id() != 1, "this is process 1, whose end would end its container");
        let pairs = (0..options.runtime.reactors.get()).map(|_| Channel::pair());
        let (channels, far_ends): (Vec<_>, Vec<_>) = pairs.collect::<Result<_, _>>()?;
        let hello = Hello {
            version: VERSION,
            identity: self.identity.0.to_vec().into(),
            listeners: self.listeners.iter().map(|(name, _)| name.clone()).collect(),
            sockets: self.executor.shared.limits.descriptors.sockets() as u64,
            personal_prefix: options.core.personal_prefix.to_string(),
            broker: link.map(|link| link.describe()).unwrap_or_default(),
            broker_is_up: link.is_some_and(|link| link.is_up()),
            announced_servers: link.map(|link| link.announced_servers()).unwrap_or_default(),
        };
        // These few messages fit in the socket's buffer.
        let (main, far_end) = Channel::pair()?;
        main.send(Body::Hello(hello), &far_ends.iter().map(OwnedFd::as_fd).collect::<Vec<_>>())?;
        for (_, listeners) in &self.listeners {
            let listeners: Vec<_> = listeners.iter().map(OwnedFd::as_fd).collect();
            main.send(Body::Listeners(Empty {}), &listeners)?;
        }
        let main = main.into_async()?;

        // By the name that we were started under: the kernel's own record follows the old file.
        let mut arguments = std::env::args_os();
        let program = arguments.next().context("this process was started without a name")?;
        let mut command = Command::new(&program);
        command.args(arguments).env(VARIABLE, "1").stdin(far_end);
        let spawning = async { Ok(spawn_blocking(move || command.spawn()).await?) };
        let child = within(START_MAX, "start", spawning).await?;
        let child = child.with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Successor { child, main, channels, pauses: Vec::new() })
    }

    async fn give(&self, new: &mut Successor, stop_consumers: impl FnOnce()) -> Result<()> {
        let Successor { child, main, channels, pauses } = new;
        let (link, gate) = (&self.cluster.link, &self.executor.gate);
        within(START_MAX, "start", main.expect(Body::Ready(Empty {}))).await?;
        if let Some(link) = link {
            link.count().await;
        }
        main.send(Body::Overlap(Empty {})).await?;
        within(START_MAX, "hear the broker", main.expect(Body::Overlap(Empty {}))).await?;
        if let Some(link) = link {
            link.hear_everyone().await;
        }
        let (reporter, journal_sent) = (&self.executor.reporter, journal::now());
        within(START_MAX, "take the journal", self.send_journal(main, 0..journal_sent)).await?;
        pauses.push(reporter.pause_sending().await);
        self.cluster.coalescer.stop_holding().await;
        self.settle().await;

        let paused = Instant::now();
        if !gate.close(STALL_MAX).await {
            // What is still inside will fail, and its sender may never try again.
            self.executor.shared.hub.report_gap();
        }
        stop_consumers();
        pauses.extend(reporter.pause_ticking().await);
        let consumed = match link {
            Some(link) => timeout(STALL_MAX, link.stop_consuming())
                .await
                .context("this process is too far behind its broker")?,
            None => Some(Vec::new()),
        };
        gate.seal();
        self.reactors.each(Live::freeze).await;
        let (options, all) = (self.options.get(), std::mem::take(channels));
        let packing = self.reactors.each_with(all, move |reactor, it| pack(reactor, it, &options));
        self.send_state(main).await?;
        *channels = packing.await.into_iter().collect::<Result<_>>()?;
        channels.truncate(1);
        // Packing may end polls, and so change these.
        self.send_journal(main, journal_sent..u64::MAX).await?;
        for part in reporter.reports.save() {
            main.send(Body::State(NodeState { reports: Some(part), ..NodeState::default() }))
                .await?;
        }
        main.send(Body::End(Empty {})).await?;
        within(STALL_MAX, "load the connections", main.expect(Body::Loaded(Empty {}))).await?;

        let (pause_us, is_certain) = (paused.elapsed().as_micros() as u64, consumed.is_some());
        let announcements = each(gate.waiting_announcements().into_iter().map(record::body));
        let consumed = consumed.unwrap_or_default();
        main.send(Body::Commit(Commit { is_certain, consumed, pause_us, announcements })).await?;
        let mut serving = pin!(main.expect(Body::Serving(Empty {})));
        if let Ok(answer) = timeout(STALL_MAX, &mut serving).await {
            return answer;
        }
        // This process may go on only if the new one is dead, and had not begun to serve.
        let _ = child.kill();
        serving.await.context("the new process did not answer the commit")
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

    async fn send_state(&self, main: &mut AsyncChannel) -> Result<()> {
        let revocations = &self.executor.shared.revocations;
        let state = NodeState {
            revocations: each(revocations.all()),
            lacks_revocations: !revocations.is_complete(),
            peers: self.cluster.save_peers(),
            ..NodeState::default()
        };
        main.send(Body::State(state)).await?;
        for shard in self.cluster.memory.save() {
            main.send(Body::State(NodeState { histories: vec![shard], ..Default::default() }))
                .await?;
        }
        Ok(())
    }

    async fn send_journal(&self, main: &mut AsyncChannel, span: Range<u64>) -> Result<()> {
        let journal = &self.executor.shared.journal;
        for (index, excerpt) in journal.save(span).enumerate() {
            let ring = JournalRing {
                index: index as u32,
                rings: journal.rings() as u32,
                ..excerpt.into()
            };
            main.send(Body::State(NodeState { journal: Some(ring), ..NodeState::default() }))
                .await?;
        }
        Ok(())
    }

    fn log_failure(&self, error: &anyhow::Error) {
        self.metrics.upgrade_failures.inc();
        tracing::error!(cause = format!("{error:#}"), "cannot upgrade; this process goes on");
    }
}

fn pack(reactor: &mut Live, channel: Channel, options: &net::Options) -> Result<Channel> {
    let send = |Packed { batch, keys, sockets }: Packed<&OwnedFd>| {
        let sockets: Vec<_> = sockets.into_iter().map(OwnedFd::as_fd).collect();
        channel.send(Body::Connections(batch), &sockets)?;
        Ok(channel.send_keys(keys)?)
    };
    let packed = reactor.pack(send).and_then(|()| {
        channel.send(Body::End(Empty {}), &[])?;
        let ticket_keys = options.tls.as_ref().map(|tls| tls.tickets.save()).unwrap_or_default();
        Ok(channel.send_keys(&ticket_keys)?)
    });
    packed.map(|()| channel).context("the new process does not take the connections")
}

async fn within<T>(span: Duration, step: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(span, work).await.context(format!("the new process did not {step} in {span:?}"))?
}

/// How long the new process may take for each step before the freeze. Clients are served meanwhile.
const START_MAX: Duration = Duration::from_secs(15);
/// A webhook's default timeout. New connections wait in the kernel's queue meanwhile.
const SETTLE_MAX: Duration = Duration::from_secs(1);
const SETTLE_CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// For calls to the broker that were under way.
const CALLS_END_WITHIN: Duration = Duration::from_secs(10);
/// A process that has failed says why at once.
const REFUSAL_WAIT_MAX: Duration = Duration::from_millis(500);
