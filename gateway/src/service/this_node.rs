//! What a command does on this node, whichever node it was given to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use doorbell_cluster::Sink;
use doorbell_core::hub::Hub;
use doorbell_core::options::{self as core, Current};
use doorbell_core::session::Shared;
use doorbell_core::{Command, Error, Forward, Glob, NodeInfo, Report, Revocation, clock};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::time::{sleep, timeout};

use super::{Options, SavedRevocations, forwarding, users};

pub struct ThisNode {
    pub shared: Arc<Shared>,
    pub options: Current<core::Options>,
    pub service_options: Current<Options>,
    pub saved: Arc<SavedRevocations>,

    pub started: Instant,
}

impl Sink for ThisNode {
    fn apply(&self, command: Command) -> BoxFuture<'static, Result<Report, Error>> {
        let revoked = command.revocation().map_or(Ok(()), |it| self.revoke_within_limit(&it));
        let (shared, options) = (self.shared.clone(), self.options.get());
        match command {
            Command::User(command) => {
                let done = shared.hub.command(&options.personal_channel(&command.user), *command);
                Box::pin(async {
                    revoked?;
                    let busy = |_| Error::unconfirmed("one of the user's connections is busy");
                    timeout(COMMAND_WAIT_MAX, done).await.map(|_| Report::default()).map_err(busy)
                })
            }
            Command::Presence(channel) | Command::PresenceStats(channel) => async move {
                Ok(Report { presence: shared.hub.presence(&channel), ..Report::default() })
            }
            .boxed(),
            Command::Channels(pattern) => census(move || channels(&shared.hub, &pattern)).boxed(),
            Command::Info => {
                let (name, uptime) = (self.name(), self.started.elapsed());
                census(move || info(&shared, &options, name, uptime)).boxed()
            }
            Command::UserStatus(all) => {
                async move { Ok(users::status(&shared, &options, all)) }.boxed()
            }
            Command::Connections(user) => {
                users::connections(shared, options, user, self.name()).boxed()
            }
            Command::Journal(user, since) => {
                ready(Ok(users::journal(&shared, &user, since, &self.name()))).boxed()
            }
            Command::Forward(it) => {
                ready(self.deliver(&it, &options).map(|()| Report::default())).boxed()
            }
            _ => ready(Err(Error::not_found().because("no such method"))).boxed(),
        }
    }

    fn revoke(&self, revocation: &Revocation) -> bool {
        self.shared.revocations.add(revocation).then(|| self.saved.add(revocation)).is_some()
    }

    fn name(&self) -> String {
        self.service_options.get().node_name.clone()
    }
}

impl ThisNode {
    /// Writes revocations down as they come, and drops them as they run out, for ever.
    pub async fn tend_revocations(self: Arc<Self>) {
        let held = &self.shared.revocations;
        let sweep = async {
            loop {
                sleep(SWEEP_INTERVAL).await;
                // A few at a time, so that nothing waits long for their lock or for this thread.
                let mut next = Some(Default::default());
                while let Some(start) = next {
                    next = held.sweep_from(start, clock::unix_seconds());
                    tokio::task::yield_now().await;
                }
            }
        };
        tokio::join!(self.saved.clone().keep_writing(|| held.count()), sweep);
    }

    pub(super) fn revoke_within_limit(&self, revocation: &Revocation) -> Result<(), Error> {
        let held = &self.shared.revocations;
        if held.count() >= self.options.get().limits.revocations && !held.has(revocation) {
            return Err(Error::limit_exceeded().because("this node is at limits.revocations"));
        }
        self.revoke(revocation);
        Ok(())
    }

    pub(super) async fn flush_revocations(&self) -> Result<(), Error> {
        if !self.saved.is_only_copy {
            return Ok(());
        }
        let cause = |error| format!("it is in force, but would not outlive a restart: {error:#}");
        self.saved.flush().await.map_err(|error| Error::internal().because(cause(error)))
    }

    fn deliver(&self, forward: &Forward, options: &core::Options) -> Result<(), Error> {
        let input = &self.shared.limits.input;
        if input.bytes() > options.limits.partial_input_bytes {
            Err(Error::too_many_requests().because("this node is at limits.partial_input_bytes"))?;
        }
        forwarding::deliver(&self.shared, forward);
        Ok(())
    }
}

/// Runs a walk over every channel on a thread of its own, one walk at a time.
async fn census(walk: impl FnOnce() -> Report + Send + 'static) -> Result<Report, Error> {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let turn = TURN.lock().await;
    let counted = tokio::task::spawn_blocking(move || (walk(), drop(turn)).0);
    counted.await.map_err(|error| Error::internal().because(error))
}

/// It stops at one more than the most that a result may have.
fn channels(hub: &Hub, pattern: &str) -> Report {
    let pattern = Glob::new(if pattern.is_empty() { "*" } else { pattern });
    let mut report = Report::default();
    hub.for_each_channel(|name, members| {
        let is_listed = Hub::unlisted_owner(name).is_none();
        if report.channels.len() <= CHANNELS_MAX
            && is_listed
            && pattern.as_ref().is_some_and(|it| it.matches(name))
        {
            report.channels.insert(name.into(), members);
        }
    });
    report
}

fn info(shared: &Shared, options: &core::Options, name: String, uptime: Duration) -> Report {
    let mut info = NodeInfo {
        uid: shared.ids.node.clone(),
        name,
        version: env!("CARGO_PKG_VERSION").into(),
        num_clients: shared.limits.descriptors.clients() as u32,
        uptime: uptime.as_secs() as u32,
        ..NodeInfo::default()
    };
    shared.hub.for_each_channel(|name, members| {
        let unlisted = Hub::unlisted_owner(name);
        let listed = unlisted.is_none();
        info.num_users += u32::from(options.owner(unlisted.unwrap_or(name)).is_some());
        info.num_channels += u32::from(listed);
        info.num_subs += if listed { members } else { 0 };
    });
    Report { nodes: vec![info], ..Report::default() }
}

/// A node may have a channel for each of millions of users, which no one response should hold.
pub const CHANNELS_MAX: usize = 100_000;
const COMMAND_WAIT_MAX: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
