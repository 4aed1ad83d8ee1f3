//! This node's members of the channels that have presence.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Hub;
use crate::{ChannelName, ClientInfo, Presence};

/// By channel, then by client id.
pub type Present = HashMap<ChannelName, BTreeMap<String, Arc<ClientInfo>>>;

impl Hub {
    pub fn add_presence(&self, channel: &str, info: ClientInfo) {
        let mut shard = self.present[self.locate(channel).0].lock();
        shard.entry(channel.into()).or_default().insert(info.client.clone(), Arc::new(info));
    }

    pub fn remove_presence(&self, channel: &str, client: &str) {
        let mut shard = self.present[self.locate(channel).0].lock();
        let Some(present) = shard.get_mut(channel) else { return };
        present.remove(client);
        if present.is_empty() {
            shard.remove(channel);
        }
    }

    pub fn presence(&self, channel: &str) -> Presence {
        // Only references are copied under the lock, which reactors take too.
        let shard = self.present[self.locate(channel).0].lock();
        let present: Vec<_> =
            shard.get(channel).into_iter().flat_map(BTreeMap::values).cloned().collect();
        drop(shard);
        present.iter().map(|info| (info.client.clone(), ClientInfo::clone(info))).collect()
    }
}
