//! The old process after an upgrade: its events come from the new one, which is also its engine.

use std::collections::HashMap;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::FutureExt;
use parking_lot::Mutex;
use prost::Message;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde_json::json;
use tokio::sync::{Notify, oneshot};

use super::link::{Outbox, Reader, Writer};
use super::relay;
use crate::command::{Command, Commands};
use crate::engine::{Answer, Engine, Page, Pending, Publish, Query, Retention};
use crate::node::Node;
use crate::protocol::api::{Control, Emulation, Report};
use crate::protocol::handover::{self, Call, Event, Note, Visitor};
use crate::protocol::{ClientInfo, Error, Position, PresenceResult, Push, PushBody};

/// The process that has taken this one's place.
pub struct Successor {
    pid: Pid,
    remote: Arc<Remote>,
}

struct Remote {
    outbox: Arc<Outbox>,
    next_call: AtomicU64,
    /// `None` once the successor is gone.
    open_calls: Mutex<Option<HashMap<u64, oneshot::Sender<Vec<handover::Answer>>>>>,
    stopping: Notify,
}

impl Successor {
    /// Feeds the hub with what `child` relays, and returns an engine that asks `child`.
    pub fn follow(
        node: Arc<Node>,
        child: &Child,
        reader: Reader,
        writer: Writer,
    ) -> (Self, Arc<dyn Engine>) {
        let remote = Arc::new(Remote {
            outbox: writer.into_outbox(),
            next_call: AtomicU64::new(0),
            open_calls: Mutex::new(Some(HashMap::new())),
            stopping: Notify::new(),
        });
        tokio::spawn(remote.clone().listen(node, reader));
        (Self { pid: Pid::from_child(child), remote: remote.clone() }, remote)
    }

    /// Completes when it is shutting down, or gone.
    pub async fn stopping(&self) {
        self.remote.stopping.notified().await;
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(self.pid, signal);
    }
}

impl Remote {
    async fn listen(self: Arc<Self>, node: Arc<Node>, mut reader: Reader) {
        let (hub, commands) = (&node.hub, Commands::new(node.clone()));
        while let Ok(note) = reader.receive().await {
            match note {
                Note::Event(event) => {
                    commands.room().await;
                    if let Some((channel, body)) = relay::open(&event) {
                        hub.batch().publish(&channel, event.epoch, || body);
                    }
                }
                Note::Order(order) => {
                    // Posted at once. Waiting for it would hold up the replies that it may need.
                    let control = Command::from_peer(&order.command).ok().and_then(control);
                    control.map(|control| hub.order(&order.channel, control).now_or_never());
                }
                Note::Message(handover::Message { connection, message }) => {
                    let charge = node.limits.input.charge(message.len());
                    hub.forward(connection, message.into(), charge);
                }
                Note::Gap(_) => hub.report_gap(),
                Note::Stop(_) => self.stopping.notify_one(),
                Note::Reply(reply) => {
                    let asker =
                        self.open_calls.lock().as_mut().and_then(|all| all.remove(&reply.id));
                    asker.map(|asker| asker.send(reply.answers));
                }
                _ => {}
            }
        }
        tracing::warn!("the new process is gone, so no more events will come");
        *self.open_calls.lock() = None;
        hub.report_gap();
        self.stopping.notify_one();
    }

    /// Returns one answer for each publish, or one for the command.
    async fn call(&self, call: Call) -> Vec<Answer<handover::Answer>> {
        let (id, count) = (self.next_call.fetch_add(1, Relaxed), call.publishes.len().max(1));
        let (asker, reply) = oneshot::channel();
        self.open_calls.lock().as_mut().map(|all| all.insert(id, asker));
        self.outbox.send(Note::Call(Call { id, ..call }));
        let mut answers = reply.await.unwrap_or_default().into_iter();
        let next = |_| match answers.next() {
            None => Err(Error::internal().because("the process that took over is gone")),
            Some(handover::Answer { error: Some(error), .. }) => Err(*error),
            Some(answer) => Ok(answer),
        };
        (0..count).map(next).collect()
    }

    async fn command(&self, envelope: impl Serialize) -> Answer<handover::Answer> {
        let command =
            serde_json::to_vec(&envelope).map_err(|error| Error::bad_request().because(error))?;
        self.call(Call { command: command.into(), ..Call::default() }).await.remove(0)
    }
}

impl Engine for Remote {
    fn reads_at_once(&self) -> bool {
        false
    }

    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>> {
        let publishes = batch.iter().map(|Publish { channel, content, .. }| handover::Publish {
            channel: channel.to_string(),
            publication: Some(Box::new(content.publication.clone())),
            skip_history: content.skip_history,
            idempotency_key: content.idempotency_key.clone(),
            version_epoch: content.version_epoch.clone(),
        });
        let call = Call { publishes: publishes.collect(), ..Call::default() };
        let position = |answer: handover::Answer| {
            answer.position.and_then(|at| Position::from_text(at.offset, &at.epoch))
        };
        Box::pin(async move {
            self.call(call).await.into_iter().map(|answer| answer.map(position)).collect()
        })
    }

    fn history<'a>(
        &'a self,
        channel: &'a str,
        _: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>> {
        let payload = json!({
            "channel": channel,
            "limit": i32::try_from(query.limit).unwrap_or(i32::MAX),
            "since": query.since.map(|offset| json!({"offset": offset})),
            "reverse": query.reverse,
        });
        Box::pin(async move {
            let answer = self.command(json!({"method": "history", "payload": payload})).await?;
            let history = answer.history.unwrap_or_default();
            let top =
                Position::from_text(history.offset, &history.epoch).ok_or_else(Error::internal)?;
            Ok(Page { publications: history.publications, top, is_withheld: false })
        })
    }

    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>> {
        let envelope = json!({"method": "history_remove", "payload": {"channel": channel}});
        Box::pin(async move { self.command(envelope).await.map(drop) })
    }

    fn add_presence(&self, channel: &str, info: ClientInfo) {
        let (channel, client) = (channel.into(), info.client.clone());
        self.outbox.offer(Note::Visitor(Visitor { channel, client, info: Some(Box::new(info)) }));
    }

    fn remove_presence(&self, channel: &str, client: &str) {
        let (channel, client) = (channel.into(), client.into());
        self.outbox.offer(Note::Visitor(Visitor { channel, client, info: None }));
    }

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>> {
        let envelope = json!({"method": "presence", "payload": {"channel": channel}});
        Box::pin(async move {
            let report = self.command(envelope).await?.report.unwrap_or_default();
            Ok(PresenceResult { presence: report.presence })
        })
    }

    fn announce(&self, channel: &str, visit: PushBody) {
        let push = Push::new(channel, visit).encode_to_vec().into();
        self.outbox.offer(Note::Event(Event { push, epoch: 0 }));
    }

    fn control<'a>(&'a self, _: &'a str, control: Control) -> Pending<'a, Answer<()>> {
        Box::pin(async move { self.command(control).await.map(drop) })
    }

    fn holds_clients(&self) -> Pending<'_, bool> {
        Box::pin(async { false })
    }

    fn emulate(&self, request: Emulation) -> Pending<'_, Answer<()>> {
        let envelope = json!({"method": "emulate", "payload": request});
        Box::pin(async move { self.command(envelope).await.map(drop) })
    }

    fn ask_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<Vec<Report>>> {
        Box::pin(async move { Ok(vec![*self.command(envelope).await?.report.unwrap_or_default()]) })
    }
}

fn control(command: Command) -> Option<Control> {
    match command {
        Command::Subscribe(request) => Some(Control::Subscribe(*request)),
        Command::Unsubscribe(request) => Some(Control::Unsubscribe(*request)),
        Command::Disconnect(request) => Some(Control::Disconnect(*request)),
        Command::Refresh(request) => Some(Control::Refresh(*request)),
        Command::Resync(request) => Some(Control::Resync(request)),
        _ => None,
    }
}
