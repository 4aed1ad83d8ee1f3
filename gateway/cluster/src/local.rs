//! The peers of a node that is alone, which are also how any node carries out its own share.

use std::sync::Arc;

use async_trait::async_trait;
use doorbell_core::session::Shared;
use doorbell_core::{Command, Error, Event, Forward, Report};
use futures_util::future::{BoxFuture, ready};

use crate::{MemoryLog, Peers, Responses, Sink};

pub struct LocalPeers {
    pub shared: Arc<Shared>,
    pub memory: Arc<MemoryLog>,
    pub sink: Arc<dyn Sink>,
}

impl Sink for LocalPeers {
    fn apply(&self, command: Command) -> BoxFuture<'static, Result<Report, Error>> {
        match command {
            Command::RemoveHistory(channel) => self.memory.clear_now(&channel),
            Command::Resync(channel) => self.shared.hub.resync(&channel),
            command => return self.sink.apply(command),
        }
        Box::pin(ready(Ok(Report::default())))
    }
}

#[async_trait]
impl Peers for LocalPeers {
    async fn ask(&self, command: Command) -> Result<Responses, Error> {
        Ok(Responses { report: self.apply(command).await?, missing: Vec::new() })
    }

    async fn forward(&self, forward: Forward) -> Result<(), Error> {
        if forward.node() != self.shared.ids.node {
            return Err(Error::not_found().because("no such node, or it has no such session"));
        }
        self.apply(Command::Forward(forward.into())).await.map(drop)
    }

    fn announce(&self, Event { channel, kind }: Event) {
        self.shared.hub.batch().publish(&channel, 0, || kind);
    }
}
