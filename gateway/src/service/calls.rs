//! What sessions ask for, done wherever that costs least: at once, on a worker, or on the control
//! plane.

use std::sync::Arc;

use doorbell_core::session::{Call, CallResult, Message, Progress, Services};
use doorbell_core::{Command, Event, PresenceStats};
use futures_util::FutureExt;

use super::{Backend, Executor};

#[derive(Clone)]
pub struct SessionCalls {
    pub executor: Arc<Executor>,
    pub backend: Arc<Backend>,
}

impl Services for SessionCalls {
    fn start(&self, call: Call, now: u64) -> Progress {
        match call {
            Call::VerifyToken(kind, token) => self.backend.verify(kind, token, now),
            // A replay may be large, so only bare positions are read on the reactor.
            Call::ReadPositions(reads, room)
                if self.executor.log.reads_at_once()
                    && reads.iter().all(|it| it.query.limit == 0) =>
            {
                let read = self.executor.read_positions(&reads, room).now_or_never();
                Progress::Done(CallResult::Positions(read.expect("the log reads at once")))
            }
            call => Progress::Await(self.clone().wait_for(call).map(Progress::Done).boxed()),
        }
    }

    fn announce(&self, event: Event) {
        self.executor.gate.announce(event);
    }
}

impl SessionCalls {
    async fn wait_for(self, call: Call) -> CallResult {
        let Self { executor, backend } = self;
        match call {
            Call::VerifyToken(..) => unreachable!("it has steps of its own"),
            Call::CheckSession(cookies) => {
                let options = &executor.options.get().client.session_check;
                CallResult::Backend(backend.check_session(options, &cookies).boxed().await)
            }
            Call::Webhook(call) => CallResult::Backend(backend.call_webhook(*call).boxed().await),
            Call::ReadPositions(reads, room) => {
                CallResult::Positions(executor.read_positions(&reads, room).await)
            }
            Call::Publish(publish) => {
                let published = executor.append(&[publish]).await.remove(0);
                CallResult::Reply(published.map(|_| (Message::Published, None)))
            }
            Call::Presence { channel, counts_only } => {
                CallResult::Reply(executor.read_presence(&channel).await.map(|(all, memory)| {
                    match counts_only {
                        true => (Message::PresenceStats(PresenceStats::of(&all)), None),
                        false => (Message::Presence(all), Some(memory)),
                    }
                }))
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
