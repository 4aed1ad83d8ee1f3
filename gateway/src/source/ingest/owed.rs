//! Channels whose event was refused. Its sender may never try again, so their clients are told.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::command::{Command, Commands};
use crate::node::Node;
use crate::protocol::{ChannelName, ChannelRequest};
use crate::source::door::Inside;

#[derive(Default)]
pub struct Owed {
    /// While there are any, an upgrade waits for them as it does for a call.
    channels: Mutex<Option<(HashSet<ChannelName>, Inside)>>,
    added: Notify,
}

impl Owed {
    pub fn add(&self, channel: ChannelName, node: &Node) {
        let mut owed = self.channels.lock();
        let (channels, _) = owed.get_or_insert_with(|| (HashSet::new(), node.door.stay_inside()));
        if channels.len() < CHANNELS_MAX {
            channels.insert(channel);
            self.added.notify_one();
        } else {
            node.hub.report_gap();
        }
    }

    /// Sends each its `resync` once there is room and a way to, for ever.
    pub async fn settle(&self, commands: &Commands) {
        loop {
            self.added.notified().await;
            let Some((channels, _inside)) = self.channels.lock().take() else { continue };
            stream::iter(channels)
                .for_each_concurrent(AT_ONCE, |channel| resync(commands, channel))
                .await;
        }
    }
}

async fn resync(commands: &Commands, channel: ChannelName) {
    loop {
        commands.room().await;
        let command = Command::Resync(ChannelRequest { channel: channel.to_string() });
        match commands.execute(vec![command]).await.pop() {
            Some(Err(error)) if error.is_internal() => tokio::time::sleep(RETRY_INTERVAL).await,
            _ => return,
        }
    }
}

/// Each waits for the other nodes to answer.
const AT_ONCE: usize = 64;
/// Beyond this many, every client of this node is told instead.
const CHANNELS_MAX: usize = 1_000_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
