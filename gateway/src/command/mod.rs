//! What a backend can ask for, checked and carried out the same way whatever source it came by.

mod census;
mod emulate;
mod outcome;
mod publish;
mod request;
mod revoke;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::clock;
use crate::config::ChannelOptions;
use crate::engine::{Engine, Retention};
use crate::limit::{Charge, Replies};
use crate::node::Node;
use crate::protocol::api::Control;
use crate::protocol::{CHANNEL_BYTES_MAX, Empty, Error, PresenceResult, payload};
use crate::settings::Settings;

pub use outcome::{Answer, Outcome, Response, errors, report};
pub use request::{BatchEntry, Command, Method, PublishRequest};

/// Carries out commands.
#[derive(Clone)]
pub struct Commands {
    node: Arc<Node>,
    engine: Arc<dyn Engine>,
    is_from_bus: bool,
}

impl Commands {
    pub fn new(node: Arc<Node>) -> Self {
        Self { engine: node.engine.clone(), node, is_from_bus: false }
    }

    /// For commands that have already been through the node's engine, and came back on the bus.
    pub fn with_engine(node: Arc<Node>, engine: Arc<dyn Engine>) -> Self {
        Self { node, engine, is_from_bus: true }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Runs `commands` in order, and answers each. A run of publishes goes to the engine as one.
    pub async fn execute(&self, commands: Vec<Command>) -> Vec<Answer> {
        let settings = self.node.settings.get();
        let mut answers = Vec::with_capacity(commands.len());
        let mut run = publish::Run::default();
        let (mut revoking, mut read) = (Vec::new(), None::<Charge>);
        for (index, command) in commands.into_iter().enumerate() {
            if matches!(&command, Command::Disconnect(request) if request.revoke_until != 0) {
                revoking.push(index);
            }
            match command {
                Command::Publish(request) => run.add_publish(request, &settings),
                Command::Broadcast(request) => run.add_broadcast(request, &settings),
                other => {
                    self.publish_run(std::mem::take(&mut run), &mut answers).await;
                    answers.push(
                        Box::pin(self.execute_within_limits(other, &mut read, &settings)).await,
                    );
                }
            }
        }
        self.publish_run(run, &mut answers).await;
        self.confirm_revocations(&mut answers, &revoking).await;
        answers
    }

    /// Completes when the reactors have room for more events.
    pub async fn room(&self) {
        while !self.node.has_room() {
            // Only an overloaded node gets here. Looking again costs less than having every
            // reactor signal every event that it finishes.
            sleep(ROOM_CHECK_INTERVAL).await;
        }
    }

    /// `read` is the charge for what the call's earlier commands have read.
    async fn execute_within_limits(
        &self,
        command: Command,
        read: &mut Option<Charge>,
        settings: &Settings,
    ) -> Answer {
        use Command::{Channels, History, Presence};
        tokio::task::coop::consume_budget().await;
        // Another node would take a refusal for an empty answer. Its questions have their own bound.
        if self.is_from_bus || !matches!(command, History(_) | Presence(_) | Channels(_)) {
            return self.execute_other(command, settings).await;
        }
        let budget = self.node.limits.budget(true, &settings.config.limits);
        let read = read.get_or_insert_with(|| budget.charge(0));
        if read.bytes() > 2 * READ_BYTES_MAX {
            return Err(Error::limit_exceeded().because("this call has read over 32 MiB already"));
        }
        if !budget.allows(read.bytes()) {
            return Err(
                Error::too_many_requests().because(format!("this node is at {}", budget.key))
            );
        }
        let outcome = self.execute_other(command, settings).await?;
        // It will be held twice: as it is, and as the response.
        read.set(read.bytes() + 2 * outcome.footprint());
        Ok(outcome)
    }

    async fn execute_other(&self, command: Command, settings: &Settings) -> Answer {
        let retention = |channel| {
            let retention = Retention::of(options(channel, settings)?, &settings.config);
            retention
                .ok_or_else(|| Error::not_available().because("the channel has no history_size"))
        };
        let control = match command {
            Command::Subscribe(request) => {
                options(&request.channel, settings)?;
                for encoded in [&request.b64info, &request.b64data] {
                    payload::or_base64(&request.data, encoded)
                        .map_err(|error| Error::bad_request().because(error))?;
                }
                if request.expire_at != 0
                    && clock::as_seconds(request.expire_at as f64) <= clock::unix_seconds()
                {
                    return Err(
                        Error::bad_request().because("expire_at is a Unix time in the past")
                    );
                }
                Control::Subscribe(*request)
            }
            Command::Unsubscribe(request) => {
                options(&request.channel, settings)?;
                Control::Unsubscribe(*request)
            }
            Command::Disconnect(request) => {
                return self.disconnect(*request, settings).await.map(|()| Outcome::Done {});
            }
            Command::Resync(request) => {
                let channel = request.channel.clone();
                return self
                    .engine
                    .control(&channel, Control::Resync(request))
                    .await
                    .map(|()| Outcome::Done {});
            }
            Command::Refresh(request) => Control::Refresh(*request),
            Command::Presence(request) => {
                return Ok(Outcome::Presence(self.presence(&request.channel, settings).await?));
            }
            Command::PresenceStats(request) => {
                return Ok(Outcome::PresenceStats(
                    (&self.presence(&request.channel, settings).await?).into(),
                ));
            }
            Command::History(request) => {
                let (channel, limit) =
                    (&request.channel, request.limit.try_into().unwrap_or(usize::MAX));
                let read = self.engine.read_history(
                    &self.node.limits.replies,
                    channel,
                    retention(channel)?,
                    request.since.as_deref(),
                    limit,
                    request.reverse,
                );
                return Ok(Outcome::History(read.await?.0));
            }
            Command::HistoryRemove(request) => {
                retention(&request.channel)?;
                return self
                    .engine
                    .remove_history(&request.channel)
                    .await
                    .map(|()| Outcome::Done {});
            }
            Command::Channels(request) => {
                let others = self
                    .engine
                    .ask_others(json!({"method": "channels", "payload": request}))
                    .await?;
                return self
                    .count(move |node| census::channels(node, &request.pattern, others))
                    .await?
                    .map(Outcome::Channels);
            }
            Command::Info(Empty {}) => {
                let others =
                    self.engine.ask_others(json!({"method": "info", "payload": {}})).await?;
                return Ok(Outcome::Info(self.count(|node| census::info(node, others)).await?));
            }
            Command::Emulate(request) => {
                return self.emulate(*request, settings).await.map(|()| Outcome::Done {});
            }
            Command::Introduce(introduction) => {
                self.node.tickets.learn(*introduction);
                return Ok(Outcome::Done {});
            }
            Command::Unknown => return Err(Error::not_found().because("no such method")),
            Command::Publish(_) | Command::Broadcast(_) => {
                unreachable!("publishes are run together")
            }
        };
        control.check_selectors().map_err(|cause| Error::bad_request().because(cause))?;
        let personal = settings.personal_channel(control.addressee().user);
        self.engine.control(&personal, control).await.map(|()| Outcome::Done {})
    }

    async fn presence(&self, channel: &str, settings: &Settings) -> Result<PresenceResult, Error> {
        if !options(channel, settings)?.presence {
            return Err(Error::not_available().because("the channel has no presence"));
        }
        self.engine.presence(channel).await
    }

    /// Runs a walk over every channel on a thread of its own, one walk at a time.
    async fn count<T: Send + 'static>(
        &self,
        walk: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> Result<T, Error> {
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let (node, turn) = (self.node.clone(), TURN.lock().await);
        let counted = tokio::task::spawn_blocking(move || (walk(&node), drop(turn)).0);
        counted.await.map_err(|error| Error::internal().because(error))
    }
}

/// Checks a channel's name, and finds its namespace.
fn options<'a>(channel: &str, settings: &'a Settings) -> Result<&'a ChannelOptions, Error> {
    match channel.len() {
        0 => Err(Error::bad_request().because("channel is missing or empty")),
        1..=CHANNEL_BYTES_MAX => settings.options(channel),
        _ => {
            Err(Error::bad_request().because(format!("channel is over {CHANNEL_BYTES_MAX} bytes")))
        }
    }
}

const READ_BYTES_MAX: usize = Replies::SIZES[3];
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(1);
