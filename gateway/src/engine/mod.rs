//! Where a publication goes once it is valid. An engine decides which nodes' hubs hear of it.

mod memory;

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::protocol::{ChannelName, Error, Publication};

pub use memory::MemoryEngine;

/// Answers are futures, because an engine may be across a network.
pub trait Engine: Send + Sync {
    /// Publishes each of `batch`, in order, and answers for each.
    fn publish<'a>(&'a self, batch: &'a [Publish]) -> BoxFuture<'a, Vec<Result<(), Error>>>;
}

/// One publication to one channel.
pub struct Publish {
    pub channel: ChannelName,
    /// Shared by all the channels of a broadcast.
    pub content: Arc<Publication>,
}
