//! What the new process does for the clients that stayed in the old one: it passes on all that its
//! hub hears, and is the old one's engine.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use prost::Message;
use tokio::sync::Semaphore;

use super::link::{Outbox, Reader, Writer};
use crate::command::{self, Command, Commands, Outcome, PublishRequest};
use crate::hub::{News, Tap};
use crate::node::Node;
use crate::protocol::handover::{self, Answer, Call, Event, Note, Order, Reply, Visitor};
use crate::protocol::{Empty, Publication, Push, PushBody};

pub struct Relay {
    outbox: Arc<Outbox>,
}

impl Relay {
    /// It lasts until the old process ends.
    pub fn start(node: Arc<Node>, reader: Reader, writer: Writer) -> Weak<Self> {
        let relay = Arc::new(Self { outbox: writer.into_outbox() });
        node.hub.tap(&(relay.clone() as Arc<dyn Tap>));
        node.metrics.upgrade_draining_processes.set(1);
        let handle = Arc::downgrade(&relay);
        tokio::spawn(async move {
            relay.listen(&node, reader).await;
            node.metrics.upgrade_draining_processes.set(0);
        });
        handle
    }

    pub fn announce_stop(&self) {
        self.outbox.send(Note::Stop(Empty {}));
    }

    async fn listen(&self, node: &Arc<Node>, mut reader: Reader) {
        let answering = Arc::new(Semaphore::new(CALLS_MAX));
        let mut visitors = HashSet::new();
        while let Ok(note) = reader.receive().await {
            match note {
                Note::Call(call) => {
                    let permit = answering.clone().acquire_owned().await;
                    let (commands, outbox) = (Commands::new(node.clone()), self.outbox.clone());
                    tokio::spawn(async move {
                        let (id, answers) = (call.id, answer(&commands, call).await);
                        outbox.send(Note::Reply(Reply { id, answers }));
                        drop(permit);
                    });
                }
                Note::Visitor(Visitor { channel, client, info: Some(info) }) => {
                    node.engine.add_presence(&channel, *info);
                    visitors.insert((channel, client));
                }
                Note::Visitor(Visitor { channel, client, info: None }) => {
                    node.engine.remove_presence(&channel, &client);
                    visitors.remove(&(channel, client));
                }
                Note::Event(event) => {
                    if let Some((channel, visit)) = open(&event) {
                        node.engine.announce(&channel, visit);
                    }
                }
                _ => {}
            }
        }
        visitors.iter().for_each(|(channel, client)| node.engine.remove_presence(channel, client));
    }
}

impl Tap for Relay {
    fn wants(&self, _: &str) -> bool {
        true
    }

    fn hear(&self, news: News) {
        self.outbox.offer(match news {
            News::Event { push, epoch } => {
                Note::Event(Event { push: push.encode_to_vec().into(), epoch })
            }
            News::Order { channel, control } => {
                let command = serde_json::to_vec(control).unwrap_or_default().into();
                Note::Order(Order { channel: channel.into(), command })
            }
            News::Message { connection, message } => {
                Note::Message(handover::Message { connection, message: message.to_vec().into() })
            }
            News::Gap => Note::Gap(Empty {}),
        });
    }
}

/// An event's channel, and what happened in it.
pub fn open(event: &Event) -> Option<(String, PushBody)> {
    let push = Push::decode(event.push.clone()).ok()?;
    Some((push.channel, push.body?))
}

async fn answer(commands: &Commands, call: Call) -> Vec<Answer> {
    let requests = match Command::from_peer(&call.command) {
        _ if call.command.is_empty() => call.publishes.into_iter().map(publish).collect(),
        Ok(command) => vec![command],
        Err(_) => vec![Command::Unknown],
    };
    let convert = |answer| match answer {
        Err(error) => Answer { error: Some(Box::new(error)), ..Answer::default() },
        Ok(Outcome::Stored(at)) => Answer { position: Some(Box::new(at)), ..Answer::default() },
        Ok(Outcome::History(page)) => Answer { history: Some(Box::new(page)), ..Answer::default() },
        answer => Answer { report: Some(Box::new(command::report(answer))), ..Answer::default() },
    };
    commands.execute(requests).await.into_iter().map(convert).collect()
}

fn publish(saved: handover::Publish) -> Command {
    let handover::Publish { channel, publication, skip_history, idempotency_key, version_epoch } =
        saved;
    let Publication { data, info, tags, version, .. } = *publication.unwrap_or_default();
    Command::Publish(PublishRequest {
        channel: channel.into(),
        tags,
        skip_history,
        idempotency_key,
        version,
        version_epoch,
        info,
        ..PublishRequest::of_bytes(data, String::new())
    })
}

const CALLS_MAX: usize = 1024;
