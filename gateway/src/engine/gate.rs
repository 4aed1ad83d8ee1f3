//! The way to a node's engine, which an upgrade shuts so that the state can be copied whole.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{Answer, Engine, Page, Pending, Publish, Query, Retention};
use crate::protocol::api::{Control, Emulation, Report, Revocation};
use crate::protocol::{ClientInfo, Error, Position, PresenceResult, Push, PushBody};

/// While it is shut, whatever would change a history or reach the hub waits. Reads go through.
pub struct Gate {
    engine: Arc<dyn Engine>,
    state: RwLock<State>,
    changed: Notify,
}

enum State {
    Open,
    /// With the joins and leaves that wait. Reactors freeze a moment later, which bounds them.
    Shut(Mutex<Vec<Push>>),
    /// Another process is the node now.
    Abandoned,
}

impl Gate {
    pub fn new(engine: Arc<dyn Engine>) -> Self {
        Self { engine, state: RwLock::new(State::Open), changed: Notify::new() }
    }

    /// A publish that a reactor has begun may still be on its way, until the end of that turn.
    pub fn shut(&self) {
        *self.state.write() = State::Shut(Mutex::default());
    }

    /// The joins and leaves that wait.
    pub fn visits(&self) -> Vec<Push> {
        match &*self.state.read() {
            State::Shut(visits) => visits.lock().clone(),
            State::Open | State::Abandoned => Vec::new(),
        }
    }

    /// Lets all that waits through.
    pub fn open(&self) {
        let mut state = self.state.write();
        if let State::Shut(visits) = std::mem::replace(&mut *state, State::Open) {
            self.announce_all(visits.into_inner());
        }
        self.changed.notify_waiters();
    }

    /// Fails all that waits, and all that comes later.
    pub fn abandon(&self) {
        *self.state.write() = State::Abandoned;
        self.changed.notify_waiters();
    }

    pub fn announce_all(&self, visits: impl IntoIterator<Item = Push>) {
        for Push { channel, body, .. } in visits {
            body.into_iter().for_each(|visit| self.engine.announce(&channel, visit));
        }
    }

    async fn pass(&self) -> Answer<&dyn Engine> {
        loop {
            // Made before the look, so that a change on another thread cannot fall between.
            let changed = self.changed.notified();
            match *self.state.read() {
                State::Open => return Ok(&*self.engine),
                State::Abandoned => {
                    return Err(Error::internal().because("the node was upgraded meanwhile"));
                }
                State::Shut(_) => {}
            }
            changed.await;
        }
    }
}

impl Engine for Gate {
    fn reads_at_once(&self) -> bool {
        self.engine.reads_at_once()
    }

    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>> {
        Box::pin(async move {
            match self.pass().await {
                Ok(engine) => engine.publish(batch).await,
                Err(error) => vec![Err(error); batch.len()],
            }
        })
    }

    fn history<'a>(
        &'a self,
        channel: &'a str,
        retention: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>> {
        Box::pin(async move { self.engine.history(channel, retention, query).await })
    }

    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>> {
        Box::pin(async move { self.pass().await?.remove_history(channel).await })
    }

    fn add_presence(&self, channel: &str, info: ClientInfo) {
        self.engine.add_presence(channel, info);
    }

    fn remove_presence(&self, channel: &str, client: &str) {
        self.engine.remove_presence(channel, client);
    }

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>> {
        Box::pin(async move { self.pass().await?.presence(channel).await })
    }

    fn announce(&self, channel: &str, visit: PushBody) {
        match &*self.state.read() {
            State::Open => self.engine.announce(channel, visit),
            State::Shut(visits) => visits.lock().push(Push::new(channel, visit)),
            State::Abandoned => {}
        }
    }

    fn control<'a>(&'a self, personal: &'a str, control: Control) -> Pending<'a, Answer<()>> {
        Box::pin(async move { self.pass().await?.control(personal, control).await })
    }

    fn emulate(&self, request: Emulation) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.pass().await?.emulate(request).await })
    }

    fn ask_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<Vec<Report>>> {
        Box::pin(async move { self.pass().await?.ask_others(envelope).await })
    }

    fn tell_others(&self, envelope: serde_json::Value) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.pass().await?.tell_others(envelope).await })
    }

    fn keep_revocation(&self, revocation: Revocation) -> Pending<'_, Answer<()>> {
        Box::pin(async move { self.pass().await?.keep_revocation(revocation).await })
    }
}
