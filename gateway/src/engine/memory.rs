//! The embedded engine, which serves this node alone.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Engine, Publish};
use crate::hub::Hub;
use crate::protocol::{Error, Publication, PushBody};

pub struct MemoryEngine {
    hub: Arc<Hub>,
}

impl MemoryEngine {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub }
    }
}

impl Engine for MemoryEngine {
    fn publish<'a>(&'a self, batch: &'a [Publish]) -> BoxFuture<'a, Vec<Result<(), Error>>> {
        let mut hub = self.hub.batch();
        for Publish { channel, content } in batch {
            hub.publish(channel, || PushBody::Pub(Publication::clone(content)));
        }
        Box::pin(ready(vec![Ok(()); batch.len()]))
    }
}
