//! The memory that parsed messages take, which can be many times their size on the wire.
//!
//! These are estimates from above, for the limits to go by.

use prost::Message;

use super::{ClientInfo, Command, ConnectRequest, Publication, SubscribeRequest};

/// An entry of a map or list with two short strings: its share of a node, and their allocations.
pub const ITEM_BYTES: usize = 128;
/// The first node of a tree, which has room for eleven.
const TREE_BYTES: usize = 560;

impl ConnectRequest {
    pub fn footprint(&self) -> usize {
        let subscriptions = self.subs.len() * 2 * (size_of::<SubscribeRequest>() + ITEM_BYTES);
        size_of::<Self>() + self.encoded_len() + subscriptions + self.headers.len() * 2 * ITEM_BYTES
    }
}

impl Command {
    /// Apart from its text. A command may name several requests, of which only one is carried out.
    pub fn footprint(&self) -> usize {
        let connect = self.connect.as_ref().map_or(0, |request| request.footprint());
        size_of::<Self>() + size_of::<SubscribeRequest>() + 2 * ITEM_BYTES + connect
    }
}

impl Publication {
    pub fn footprint(&self) -> usize {
        let tags = if self.tags.is_empty() { 0 } else { TREE_BYTES + self.tags.len() * ITEM_BYTES };
        size_of::<Self>() + self.size() + tags
    }
}

impl ClientInfo {
    /// As an entry of a channel's presence.
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.encoded_len() + ITEM_BYTES
    }
}
