//! What a shared engine's broker brings: every channel's events, and other nodes' questions.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::bus::{LinkWatch, refuse};
use crate::bus::Signal;
use crate::clock;
use crate::command::{self, Command, Commands};
use crate::engine::shared::{self, NODES_SUBJECT, SharedEngine};
use crate::node::Node;
use crate::protocol::ChannelRequest;

/// Delivers and answers, for ever.
pub async fn consume(node: Arc<Node>, engine: Arc<SharedEngine>) {
    let commands = Commands::with_engine(node.clone(), engine.local.clone());
    let answering = Arc::new(Semaphore::new(QUESTIONS_MAX));
    let (mut signals, mut watch) = (Vec::new(), LinkWatch::default());
    let mut catching_up = None;
    loop {
        engine.bus.receive(&mut signals).await;
        commands.room().await;
        let mut hub = node.hub.batch();
        let (mut letters, mut doubtful) = (Vec::new(), Vec::new());
        for signal in signals.drain(..) {
            let taken = match signal {
                Signal::Message { subject: NODES_SUBJECT, body } => {
                    engine.peers.receive(body).map(|letter| letters.extend(letter))
                }
                Signal::Message { body, .. } => shared::deliver(&body, &mut hub),
                Signal::Doubt { subject: NODES_SUBJECT, .. } => Ok(()),
                Signal::Doubt { body, .. } => shared::channel_of(&body)
                    .map(|channel| doubtful.push(ChannelRequest { channel })),
                signal => {
                    watch.note(&signal);
                    Ok(())
                }
            };
            taken.unwrap_or_else(|error| refuse(&node, &format!("{error:#}")));
        }
        drop(hub);
        commands.execute(doubtful.into_iter().map(Command::Resync).collect()).await;
        if watch.has_gap() || (watch.is_up() && !node.revocations.is_complete()) {
            let restoring = tokio::spawn(catch_up(commands.clone(), engine.clone()));
            // No client can be let in before the first reading, so readiness waits for it.
            if !node.revocations.is_complete() {
                let _ = restoring.await;
            } else if let Some(earlier) = catching_up.replace(restoring) {
                earlier.abort();
            }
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
                let _ = engine
                    .peers
                    .answer(&letter, outcome.map(command::report).unwrap_or_default())
                    .await;
                drop(permit);
            });
        }
    }
}

/// After a gap, the others may not know of this node, nor this node of their revocations.
async fn catch_up(commands: Commands, engine: Arc<SharedEngine>) {
    engine.peers.greet().await;
    loop {
        match engine.load_revocations(clock::unix_seconds()).await {
            Ok(kept) => return commands.restore_revocations(kept).await,
            Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    }
}

const QUESTIONS_MAX: usize = 1024;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
