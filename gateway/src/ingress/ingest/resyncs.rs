//! Channels whose event was refused. Its sender may never try again, so their clients are told.

use std::collections::HashSet;
use std::time::Duration;

use doorbell_core::{ChannelName, Command};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::service::{Executor, Inside};

#[derive(Default)]
pub struct PendingResyncs {
    /// While there are any, an upgrade waits for them as it does for a call.
    channels: Mutex<Option<(HashSet<ChannelName>, Inside)>>,
    added: Notify,
}

impl PendingResyncs {
    pub fn add(&self, channel: ChannelName, executor: &Executor) {
        let mut pending = self.channels.lock();
        let (channels, _) =
            pending.get_or_insert_with(|| (HashSet::new(), executor.gate.stay_inside()));
        if channels.len() <= CHANNELS_MAX {
            channels.insert(channel);
        }
        self.added.notify_one();
    }

    /// Sends each channel its `resync` once there is room and a way to, for ever.
    pub async fn keep_sending(&self, executor: &Executor) {
        loop {
            self.added.notified().await;
            let Some((channels, _inside)) = self.channels.lock().take() else { continue };
            let commands = match channels.len() > CHANNELS_MAX {
                true => vec![Command::ResyncAll],
                false => channels.into_iter().map(Command::Resync).collect(),
            };
            stream::iter(commands).for_each_concurrent(AT_ONCE, |it| resync(executor, it)).await;
        }
    }
}

async fn resync(executor: &Executor, command: Command) {
    loop {
        executor.wait_for_room().await;
        match executor.execute_one(command.clone()).await {
            Err(error) if error.is_internal() => tokio::time::sleep(RETRY_INTERVAL).await,
            _ => return,
        }
    }
}

/// Each waits for the other nodes to answer.
const AT_ONCE: usize = 64;
/// Beyond this many, every client is told instead.
const CHANNELS_MAX: usize = 1_000_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
