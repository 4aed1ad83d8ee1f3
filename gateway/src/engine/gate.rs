//! The way to a node's engine, which an upgrade shuts and then points at the new process.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{Answer, Engine, Page, Pending, Publish, Query, Retention};
use crate::protocol::api::{Control, Emulation, Report, Revocation};
use crate::protocol::{ChannelName, ClientInfo, Position, PresenceResult, PushBody};

/// While it is shut, whatever would change a history or reach the hub waits. Reads go through.
pub struct Gate {
    state: RwLock<State>,
    opened: Notify,
}

struct State {
    engine: Arc<dyn Engine>,
    /// Present while it is shut. Reactors freeze a moment later, which bounds it.
    announcements: Option<Mutex<Vec<(ChannelName, PushBody)>>>,
}

impl Gate {
    pub fn new(engine: Arc<dyn Engine>) -> Self {
        Self { state: RwLock::new(State { engine, announcements: None }), opened: Notify::new() }
    }

    /// A publish that a reactor has begun may still be on its way, until the end of that turn.
    pub fn shut(&self) {
        self.state.write().announcements = Some(Mutex::default());
    }

    /// Lets all that waits through, to the engine that was there.
    pub fn open(&self) {
        let mut state = self.state.write();
        for (channel, visit) in state.announcements.take().into_iter().flat_map(Mutex::into_inner) {
            state.engine.announce(&channel, visit);
        }
        self.opened.notify_waiters();
    }

    pub fn open_to(&self, engine: Arc<dyn Engine>) {
        self.state.write().engine = engine;
        self.open();
    }

    fn current(&self) -> Arc<dyn Engine> {
        self.state.read().engine.clone()
    }

    async fn pass(&self) -> Arc<dyn Engine> {
        loop {
            // Made before the look, so that an opening on another thread cannot fall between.
            let opened = self.opened.notified();
            if let State { engine, announcements: None } = &*self.state.read() {
                return engine.clone();
            }
            opened.await;
        }
    }
}

impl Engine for Gate {
    fn reads_at_once(&self) -> bool {
        self.state.read().engine.reads_at_once()
    }

    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>> {
        Box::pin(async move { self.pass().await.publish(batch).await })
    }

    fn history<'a>(
        &'a self,
        channel: &'a str,
        retention: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>> {
        Box::pin(async move { self.current().history(channel, retention, query).await })
    }

    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>> {
        Box::pin(async move { self.pass().await.remove_history(channel).await })
    }

    fn add_presence(&self, channel: &str, info: ClientInfo) {
        self.state.read().engine.add_presence(channel, info);
    }

    fn remove_presence(&self, channel: &str, client: &str) {
        self.state.read().engine.remove_presence(channel, client);
    }

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>> {
        Box::pin(async move { self.pass().await.presence(channel).await })
    }

    fn announce(&self, channel: &str, visit: PushBody) {
        let state = self.state.read();
        match &state.announcements {
            Some(waiting) => waiting.lock().push((channel.into(), visit)),
            None => state.engine.announce(channel, visit),
        }
    }

    fn control<'a>(&'a self, personal: &'a str, control: Control) -> Pending<'a, Answer<()>> {
        Box::pin(async move { self.pass().await.control(personal, control).await })
    }

    fn emulate(&self, request: Emulation) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.pass().await.emulate(request).await })
    }

    fn ask_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<Vec<Report>>> {
        Box::pin(async move { self.pass().await.ask_others(envelope).await })
    }

    fn tell_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.pass().await.tell_others(envelope).await })
    }

    fn keep_revocation(&self, revocation: Revocation) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.pass().await.keep_revocation(revocation).await })
    }

    fn holds_clients(&self) -> Pending<'_, bool> {
        Box::pin(async move { self.pass().await.holds_clients().await })
    }
}
