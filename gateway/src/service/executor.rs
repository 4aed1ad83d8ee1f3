//! The one place where a backend's commands are checked and handed to the cluster.

use std::sync::Arc;

use doorbell_cluster::{Coalescer, Log, Peers, outage, slices, wait_for_room};
use doorbell_core::limit::{Charge, Replies};
use doorbell_core::options::{Current, Options};
use doorbell_core::session::Shared;
use doorbell_core::{
    Action, Command, CommandResult, Error, Gathered, Outcome, Presence, PresenceStats, Publish,
    Published, Report, clock, throttled,
};

use super::forwarding::Forwarder;
use super::gate::Gate;
use super::this_node::{CHANNELS_MAX, ThisNode};
use super::{Reporter, users};

pub struct Executor {
    pub shared: Arc<Shared>,
    pub options: Current<Options>,
    pub gate: Gate,
    pub forwarder: Forwarder,
    pub reporter: Arc<Reporter>,
    pub coalescer: Arc<Coalescer>,
    pub(super) log: Arc<dyn Log>,
    pub peers: Arc<dyn Peers>,
    this_node: Arc<ThisNode>,
}

/// Publishes and broadcasts that have been checked, and go to the log together.
#[derive(Default)]
struct Run {
    batch: Vec<Publish>,
    /// The result of checking each channel of each command, in order. Each `Ok` has an entry in
    /// `batch`.
    checks: Vec<Result<(), Error>>,
    /// For each command, how many channels it has, if it is a broadcast.
    commands: Vec<Option<usize>>,
}

impl Executor {
    pub fn new(
        this_node: Arc<ThisNode>,
        coalescer: Arc<Coalescer>,
        log: Arc<dyn Log>,
        peers: Arc<dyn Peers>,
        reporter: Arc<Reporter>,
    ) -> Self {
        let (shared, options) = (this_node.shared.clone(), this_node.options.clone());
        Self {
            forwarder: Forwarder::new(shared.clone(), peers.clone()),
            shared,
            options,
            gate: Gate::new(peers.clone()),
            reporter,
            coalescer,
            log,
            peers,
            this_node,
        }
    }

    /// Runs `commands` in order, and answers each.
    pub async fn execute(&self, commands: Vec<Command>) -> Vec<CommandResult> {
        let (options, mut results) = (self.options.get(), Vec::with_capacity(commands.len()));
        let (mut run, mut revoking, mut read) = (Run::default(), Vec::new(), None);
        for command in commands {
            let Some((channels, content)) = command.publishes() else {
                self.publish_run(std::mem::take(&mut run), &mut results).await;
                revoking.extend(command.revocation().map(|_| results.len()));
                results.push(Box::pin(self.execute_within_limits(command, &mut read)).await);
                continue;
            };
            // A request that could not be read fails once, and not for each of its channels.
            let is_broadcast = matches!(command, Command::Broadcast(..)) && content.flaw.is_none();
            for channel in channels.iter().take(if is_broadcast { usize::MAX } else { 1 }) {
                let publish = Publish::new(channel, content, &options);
                run.checks.push(publish.map(|publish| run.batch.push(publish)));
            }
            run.commands.push(is_broadcast.then_some(channels.len()));
        }
        self.publish_run(run, &mut results).await;
        // A caller hears of success only once its revocations are on disk. They share one write.
        if !revoking.is_empty()
            && let Err(error) = self.this_node.flush_revocations().await
        {
            revoking
                .retain(|&index| results[index].as_ref().err().is_none_or(|it| it.is_under_way));
            revoking.into_iter().for_each(|index| results[index] = Err(error.clone()));
        }
        results
    }

    pub async fn execute_one(&self, command: Command) -> CommandResult {
        self.execute(vec![command]).await.remove(0)
    }

    pub async fn wait_for_room(&self) {
        wait_for_room(&self.shared.hub, &self.options).await
    }

    pub(super) async fn append(&self, batch: &[Publish]) -> Vec<Result<Published, Error>> {
        if let Err(error) = self.gate.pass().await {
            return vec![Err(error); batch.len()];
        }
        let Some(first_with_id) = batch.iter().position(|publish| publish.id.is_some()) else {
            return self.coalescer.append(batch).await;
        };
        if let Err(error) = self.reporter.check_room() {
            let before = &batch[..first_with_id];
            let mut results =
                if before.is_empty() { Vec::new() } else { self.coalescer.append(before).await };
            results.resize(batch.len(), Err(error));
            return results;
        }
        let mut results = self.coalescer.append(batch).await;
        Box::pin(self.reporter.keep(batch, &mut results)).await;
        results
    }

    /// Has every node carry out a command that has been checked.
    pub(super) async fn ask(&self, command: Command) -> Result<Report, Error> {
        self.gate.pass().await?;
        let report = self.peers.ask(command).await?;
        if !report.missing.is_empty() {
            throttled!(
                warn,
                nodes = report.missing.join(", "),
                "some nodes did not respond in time"
            );
        }
        Ok(report)
    }

    async fn publish_run(&self, run: Run, results: &mut Vec<CommandResult>) {
        let mut published = Vec::with_capacity(run.batch.len());
        for slice in slices(&run.batch) {
            if !published.is_empty() {
                tokio::task::yield_now().await;
            }
            self.wait_for_room().await;
            published.extend(self.append(slice).await);
            if let Some(error) = outage(&published[published.len() - slice.len()..]) {
                published.resize(run.batch.len(), Err(error));
                break;
            }
        }
        let mut published = published.into_iter();
        let mut next = |()| published.next().expect("every publish is answered");
        let mut channels = run.checks.into_iter().map(|check| check.and_then(&mut next));
        results.extend(run.commands.into_iter().map(|command| match command {
            None => channels.next().expect("a publish has a channel").map(Outcome::Published),
            Some(count) => Ok(Outcome::Broadcast(channels.by_ref().take(count).collect())),
        }));
    }

    /// `read` is the charge for what the call's earlier commands have read.
    async fn execute_within_limits(
        &self,
        command: Command,
        read: &mut Option<Charge>,
    ) -> CommandResult {
        tokio::task::coop::consume_budget().await;
        let options = &self.options.get();
        let command = command.checked(options, clock::unix_seconds())?;
        use Command::{Channels, Connections, History, Journal, Presence};
        if !matches!(command, History(_) | Presence(_) | Channels(_) | Connections(_) | Journal(..))
        {
            return self.execute_checked(command).await;
        }
        let budget = self.shared.limits.budget(true, &options.limits);
        let read = read.get_or_insert_with(|| budget.charge(0));
        if read.bytes() > 2 * READ_BYTES_MAX {
            return Err(Error::limit_exceeded().because("this call has read over 32 MiB already"));
        }
        if !budget.allows(read.bytes()) {
            Err(Error::too_many_requests().because(format!("this node is at {}", budget.key)))?;
        }
        let outcome = self.execute_checked(command).await?;
        // It will be held twice: as it is, and as the response.
        read.set(read.bytes() + 2 * outcome.footprint());
        Ok(outcome)
    }

    async fn execute_checked(&self, mut command: Command) -> CommandResult {
        Ok(match command {
            Command::History(request) => Outcome::History(self.read_history(&request).await?.0),
            Command::Presence(channel) => Outcome::Presence(self.presence(&channel).await?),
            Command::PresenceStats(channel) => {
                Outcome::PresenceStats(PresenceStats::of(&self.presence(&channel).await?))
            }
            Command::Info => Outcome::Info(self.ask(command).await?.gathered(|it| it.nodes)),
            Command::Channels(_) => match self.ask(command).await?.gathered(|it| it.channels) {
                channels if channels.found.len() <= CHANNELS_MAX => Outcome::Channels(channels),
                _ => Err(Error::limit_exceeded()
                    .because(format!("over {CHANNELS_MAX} channels match the pattern")))?,
            },
            Command::UserStatus(_) => {
                Outcome::UserStatus(self.ask(command).await?.gathered(|it| it.users))
            }
            Command::Connections(_) => {
                Outcome::Connections(self.ask(command).await?.gathered(|it| it.connections))
            }
            Command::Journal(..) if !self.shared.journal.is_on() => {
                Err(Error::not_available().because("journal.size is not set"))?
            }
            Command::Journal(..) => {
                let mut journal = self.ask(command).await?.gathered(|it| it.journal);
                users::put_in_order(&mut journal.found.entries);
                Outcome::Journal(journal)
            }
            Command::RemoveHistory(channel) => {
                self.gate.pass().await?;
                self.log.clear(&channel).await.map(|()| Outcome::Done)?
            }
            Command::Forward(forward) => {
                self.gate.pass().await?;
                self.peers.forward(*forward).await.map(|()| Outcome::Done)?
            }
            // A node that misses one of these notices it, and tells all its clients.
            Command::Resync(_) | Command::ResyncAll => {
                self.ask(command).await.map(|_| Outcome::Done)?
            }
            _ => {
                // The connections are ended even if the revocation cannot be kept.
                let revoked = self.revoke(&mut command);
                let report = self.ask(command).await?;
                revoked.and(report.confirmed()).map(|()| Outcome::Done)?
            }
        })
    }

    pub(super) async fn presence(&self, channel: &str) -> Result<Gathered<Presence>, Error> {
        Ok(self.ask(Command::Presence(channel.into())).await?.gathered(|it| it.presence))
    }

    /// Puts a command's revocation in force here. If that fails, it is taken out of the command.
    fn revoke(&self, command: &mut Command) -> Result<(), Error> {
        let revocation = command.revocation();
        let Command::User(command) = command else { return Ok(()) };
        let Action::Disconnect(logout) = &mut command.action else { return Ok(()) };
        let revoked = match (revocation, logout.revoke_until) {
            (Some(revocation), _) => self.this_node.revoke_within_limit(&revocation),
            (None, Some(_)) => Err(Error::invalid(
                "revoke_until is a Unix time in the past, so nothing was revoked",
            )),
            (None, None) => Ok(()),
        };
        revoked.inspect_err(|_| logout.revoke_until = None)
    }
}

const READ_BYTES_MAX: usize = Replies::SIZES[3];
