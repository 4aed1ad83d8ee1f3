//! What this node holds, counted when asked, and added to what other nodes report.

use wildmatch::WildMatch;

use crate::hub::Hub;
use crate::node::Node;
use crate::protocol::Error;
use crate::protocol::api::{ChannelInfo, ChannelsResult, InfoResult, NodeInfo, Report};

pub fn channels(node: &Node, pattern: &str, others: Vec<Report>) -> Result<ChannelsResult, Error> {
    let pattern = WildMatch::new(if pattern.is_empty() { "*" } else { pattern });
    let mut result = ChannelsResult::default();
    node.hub.for_each_channel(|name, num_clients| {
        if result.channels.len() <= CHANNELS_MAX
            && Hub::unlisted_owner(name).is_none()
            && pattern.matches(name)
        {
            result.channels.insert(name.into(), ChannelInfo { num_clients });
        }
    });
    let too_large = others.iter().any(|report| report.too_large);
    for (name, info) in others.into_iter().flat_map(|report| report.channels) {
        result.channels.entry(name).or_default().num_clients += info.num_clients;
    }
    if too_large || result.channels.len() > CHANNELS_MAX {
        return Err(Error::limit_exceeded()
            .because(format!("over {CHANNELS_MAX} channels match the pattern")));
    }
    Ok(result)
}

pub fn info(node: &Node, others: Vec<Report>) -> InfoResult {
    let settings = node.settings.get();
    let mut info = NodeInfo {
        uid: node.uid.clone(),
        name: settings.config.node_name(),
        version: env!("CARGO_PKG_VERSION").into(),
        num_clients: node.metrics.connections.get() as u32,
        uptime: node.started.elapsed().as_secs() as u32,
        ..NodeInfo::default()
    };
    node.hub.for_each_channel(|name, members| {
        let listed = Hub::unlisted_owner(name).is_none();
        info.num_users += u32::from(!listed || settings.owner(name).is_some());
        info.num_channels += u32::from(listed);
        info.num_subs += if listed { members } else { 0 };
    });
    InfoResult {
        nodes: std::iter::once(info)
            .chain(others.into_iter().flat_map(|report| report.nodes))
            .collect(),
    }
}

/// A node may have a channel for each of millions of users, which no one response should hold.
const CHANNELS_MAX: usize = 100_000;
