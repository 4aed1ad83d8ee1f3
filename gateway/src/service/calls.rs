//! What sessions ask for, done wherever that costs least: at once, on a worker, or on the control
//! plane.

use std::collections::BTreeSet;
use std::sync::Arc;

use doorbell_core::session::{Call, CallResult, Message, PositionRead, Progress, Services};
use doorbell_core::{Command, Event, Forward, PresenceStats, Receipt};
use futures_util::FutureExt;

use super::{Backend, Executor};

#[derive(Clone)]
pub struct SessionCalls {
    pub executor: Arc<Executor>,
    pub backend: Arc<Backend>,
}

impl Services for SessionCalls {
    fn start(&self, call: Call, now: u64) -> Progress {
        // A replay may be large, so only bare positions are read on the reactor.
        let is_quick = |reads: &[PositionRead]| {
            self.executor.log.reads_at_once() && reads.iter().all(|it| it.query.limit == 0)
        };
        match call {
            Call::VerifyToken(kind, token) => self.backend.verify(kind, token, now),
            Call::ReadPositions(reads, room) if is_quick(&reads) => {
                let read = self.executor.read_positions(&reads, room).now_or_never();
                Progress::Done(CallResult::Positions(read.expect("the log reads at once")))
            }
            call => Progress::Await(self.clone().wait_for(call).map(Progress::Done).boxed()),
        }
    }

    fn announce(&self, event: Event) {
        self.executor.gate.announce(event);
    }

    fn forward(&self, message: Forward, bounce: Option<Forward>) {
        self.executor.forwarder.forward(message, bounce);
    }

    fn other_nodes(&self) -> Arc<BTreeSet<String>> {
        self.executor.forwarder.others.get()
    }

    fn acknowledge(&self, receipt: Receipt) {
        self.executor.reporter.reports.acknowledge(receipt);
    }
}

impl SessionCalls {
    async fn wait_for(self, call: Call) -> CallResult {
        let Self { executor, backend } = self;
        match call {
            Call::VerifyToken(..) => unreachable!("it has steps of its own"),
            Call::CheckSession(call) => {
                let options = &executor.options.get().client.session_check;
                CallResult::Site(backend.check_session(options, &call).boxed().await)
            }
            Call::Webhook(call) => CallResult::Backend(backend.call_webhook(*call).boxed().await),
            Call::ReadPositions(reads, room) => {
                CallResult::Positions(executor.read_positions(&reads, room).await)
            }
            Call::Publish(publish) => {
                let published = executor.append(&[publish]).await.remove(0);
                CallResult::Reply(published.map(|_| (Message::Published, None)))
            }
            Call::Presence(channel) => {
                let read = executor.read_presence(&channel).await;
                CallResult::Reply(read.map(|(all, memory)| (Message::Presence(all), Some(memory))))
            }
            Call::PresenceStats(channel) => {
                let stats =
                    executor.read_presence(&channel).await.map(|it| PresenceStats::of(&it.0));
                CallResult::Reply(stats.map(|stats| (Message::PresenceStats(stats), None)))
            }
            Call::History(request) => {
                let read = executor.read_history(&request).await;
                CallResult::Reply(read.map(|(page, memory)| (Message::History(page), Some(memory))))
            }
            Call::Command(command) => {
                let _ = executor.ask(Command::User(command)).await;
                CallResult::CommandSent
            }
        }
    }
}
