//! The embedded engine, made to answer as late as one across a network.

use std::sync::Arc;
use std::task::Poll;

use crate::engine::{Answer, Engine, MemoryEngine, Page, Pending, Publish, Query, Retention};
use crate::protocol::api::Control;
use crate::protocol::{ClientInfo, Position, PresenceResult, PushBody};

/// A history is read at one poll and answered at the next, so events come before and between.
pub struct LateEngine(pub Arc<MemoryEngine>);

impl Engine for LateEngine {
    fn reads_at_once(&self) -> bool {
        false
    }

    fn history<'a>(
        &'a self,
        channel: &'a str,
        retention: Retention,
        query: Query,
    ) -> Pending<'a, Answer<Page>> {
        let mut read = None;
        Box::pin(std::future::poll_fn(move |context| match read.take() {
            Some(page) => page,
            None => {
                read = Some(self.0.history(channel, retention, query).as_mut().poll(context));
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }))
    }

    fn publish<'a>(&'a self, batch: &'a [Publish]) -> Pending<'a, Vec<Answer<Option<Position>>>> {
        self.0.publish(batch)
    }

    fn remove_history<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<()>> {
        self.0.remove_history(channel)
    }

    fn add_presence(&self, channel: &str, info: ClientInfo) {
        self.0.add_presence(channel, info);
    }

    fn remove_presence(&self, channel: &str, client: &str) {
        self.0.remove_presence(channel, client);
    }

    fn presence<'a>(&'a self, channel: &'a str) -> Pending<'a, Answer<PresenceResult>> {
        self.0.presence(channel)
    }

    fn announce(&self, channel: &str, visit: PushBody) {
        self.0.announce(channel, visit);
    }

    fn control<'a>(&'a self, personal: &'a str, control: Control) -> Pending<'a, Answer<()>> {
        self.0.control(personal, control)
    }
}
