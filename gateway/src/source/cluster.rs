//! What a shared engine's broker brings: every channel's events, and other nodes' questions.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::bus::{LinkWatch, refuse};
use crate::bus::{Receiver, Signal};
use crate::command::{Answer, Command, Commands, Outcome};
use crate::engine::shared::{self, NODES_SUBJECT, SharedEngine};
use crate::node::Node;
use crate::protocol::Error;
use crate::protocol::api::Report;

/// Delivers and answers, for ever.
pub async fn consume(mut receiver: Receiver, node: Arc<Node>, engine: Arc<SharedEngine>) {
    let commands = Commands::with_engine(node.clone(), engine.local.clone());
    let answering = Arc::new(Semaphore::new(QUESTIONS_MAX));
    let (mut signals, mut watch) = (Vec::new(), LinkWatch::default());
    loop {
        receiver.receive(&mut signals).await;
        commands.room().await;
        let mut hub = node.hub.batch();
        let mut letters = Vec::new();
        for signal in signals.drain(..) {
            let taken = match signal {
                Signal::Message { subject: NODES_SUBJECT, body } => {
                    engine.peers.receive(body).map(|letter| letters.extend(letter))
                }
                Signal::Message { body, .. } => shared::deliver(&body, &mut hub),
                signal => {
                    watch.note(&signal);
                    Ok(())
                }
            };
            taken.unwrap_or_else(|error| refuse(&node, &format!("{error:#}")));
        }
        drop(hub);
        if watch.has_gap() {
            let engine = engine.clone();
            tokio::spawn(async move { engine.peers.greet().await });
        }
        watch.report(&node);

        // Apart from this loop, so that a large census does not hold events up. Tasks start in
        // order, and a command for a user is posted before its first wait.
        for letter in letters {
            let permit = answering.clone().acquire_owned().await;
            let (commands, engine) = (commands.clone(), engine.clone());
            tokio::spawn(async move {
                let command = Command::from_peer(&letter.question).into_iter().collect();
                let outcome = commands.execute(command).await.pop();
                // A failure is a break in the link, and the asker has stopped waiting by itself.
                let _ = engine.peers.answer(&letter, report(outcome)).await;
                drop(permit);
            });
        }
    }
}

fn report(outcome: Option<Answer>) -> Report {
    match outcome {
        Some(Ok(Outcome::Presence(result))) => {
            Report { presence: result.presence, ..Report::default() }
        }
        Some(Ok(Outcome::Channels(result))) => {
            Report { channels: result.channels, ..Report::default() }
        }
        Some(Ok(Outcome::Info(result))) => Report { nodes: result.nodes, ..Report::default() },
        Some(Err(error)) => {
            Report { too_large: error.code == Error::limit_exceeded().code, ..Report::default() }
        }
        _ => Report::default(),
    }
}

const QUESTIONS_MAX: usize = 1024;
