//! The peers of a node that is alone, which are also how any node carries out its own share.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use doorbell_core::options::{Current, Options};
use doorbell_core::session::Shared;
use doorbell_core::{Command, Error, Event, Forward, Report, Retention};
use futures_util::future::{BoxFuture, ready};

use crate::{MemoryLog, Peers, Sink};

#[derive(Clone)]
pub struct LocalPeers {
    pub shared: Arc<Shared>,
    pub options: Current<Options>,
    pub memory: Arc<MemoryLog>,
    /// The engine keeps the histories, and not `memory`.
    pub has_engine: bool,
    pub sink: Arc<dyn Sink>,
}

impl LocalPeers {
    /// What a channel keeps, if it has history.
    pub fn retention(&self, channel: &str) -> Option<Retention> {
        self.options.get().required_retention(channel).ok()
    }

    /// As [`Sink::apply`], with the commands for the log in memory too.
    pub fn apply(&self, command: Command) -> BoxFuture<'static, Result<Report, Error>> {
        match command {
            Command::RemoveHistory(channel) => self.memory.clear_now(&channel),
            Command::Resync(channel) => {
                if let Some(retention) = self.retention(&channel).filter(|_| !self.has_engine) {
                    self.memory.renew_epoch(&channel, retention);
                }
                self.shared.hub.resync(&channel);
            }
            Command::ResyncAll => {
                self.memory.renew_all_epochs();
                self.shared.hub.report_gap();
            }
            command => return self.sink.apply(command),
        }
        Box::pin(ready(Ok(Report::default())))
    }
}

#[async_trait]
impl Peers for LocalPeers {
    async fn ask(&self, command: Command) -> Result<Report, Error> {
        self.apply(command).await
    }

    async fn forward(&self, forward: Forward) -> Result<(), Error> {
        if forward.node() != self.shared.ids.node {
            return Err(Error::not_found().because("no such node, or it has no such session"));
        }
        self.apply(Command::Forward(forward.into())).await.map(drop)
    }

    fn others(&self) -> BTreeSet<String> {
        BTreeSet::new()
    }

    fn announce(&self, Event { channel, kind }: Event) {
        self.shared.hub.batch().publish(&channel, 0, || kind);
    }
}
