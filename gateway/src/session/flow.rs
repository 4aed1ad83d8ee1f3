//! Doing one thing at a time, when some things finish on another thread.

use std::sync::Arc;

use futures_util::FutureExt;

use super::{Context, Effect, Outcome, Session, State, Step, charges};
use crate::config::Proxy;
use crate::limit::Charge;
use crate::protocol::{Disconnect, Error, Fault, Format, ReplyBody};
use crate::webhook::{self, Question};

/// An error answers the command that is under way.
pub type Flow = Result<(), Fault>;

/// What to do with a result once it is there.
pub trait Then<T>: FnOnce(&mut Session, &mut Context, T) -> Flow + Send + 'static {}
impl<T, F: FnOnce(&mut Session, &mut Context, T) -> Flow + Send + 'static> Then<T> for F {}

impl Session {
    /// Runs `first`, and then what was waiting, until something makes the session busy.
    pub(super) fn run(
        &mut self,
        cx: &mut Context,
        first: impl FnOnce(&mut Self, &mut Context) -> Flow,
    ) -> Outcome {
        let flow = first(self, cx);
        settle(cx, flow)?;
        while !self.is_busy() {
            self.release_charges();
            let Some(next) = self.existing_rare_mut().and_then(|rare| rare.waiting.pop_front())
            else {
                break;
            };
            cx.command = 0;
            let flow = next(self, cx);
            settle(cx, flow)?;
        }
        self.tidy();
        Ok(())
    }

    /// Runs `work` once all that came before it is done.
    pub(super) fn run_in_turn(
        &mut self,
        cx: &mut Context,
        work: impl FnOnce(&mut Self, &mut Context) -> Flow + Send + 'static,
    ) -> Outcome {
        if !self.is_busy() {
            return self.run(cx, work);
        }
        let waiting = &mut self.rare_mut().waiting;
        waiting.push_back(Box::new(work));
        if waiting.len() > WAITING_MAX { Err(Disconnect::too_many_requests()) } else { Ok(()) }
    }

    /// Has a worker run `work`, which holds `input_bytes` of the client's.
    pub(super) fn compute<T: Send + 'static>(
        &mut self,
        cx: &mut Context,
        input_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
        then: impl Then<T>,
    ) -> Flow {
        // A client's message was let in as it was read. A stranger's token may have come in a head.
        let charge = match self.is_admitted() {
            true => self.budget(cx).charge(input_bytes),
            false => charges::take(&self.budget(cx), false, input_bytes)?,
        };
        let (command, charges) = (cx.command, self.charges());
        self.state.insert(State::BUSY);
        cx.effects.push(Effect::Compute(Box::new(move || {
            let result = work();
            drop(charge);
            step(command, charges, result, then)
        })));
        Ok(())
    }

    /// Has the control plane wait for `future`, so that a slow backend holds no worker.
    pub(super) fn after<T: Send + 'static>(
        &mut self,
        cx: &mut Context,
        future: impl Future<Output = T> + Send + 'static,
        then: impl Then<T>,
    ) -> Flow {
        let (command, charges) = (cx.command, self.charges());
        self.state.insert(State::BUSY);
        cx.effects.push(Effect::Await(
            future.map(move |result| step(command, charges, result, then)).boxed(),
        ));
        Ok(())
    }

    /// Calls a webhook about this client. An outer error is a failure to get any answer.
    pub(super) fn ask(
        &mut self,
        cx: &mut Context,
        proxy: &Proxy,
        mut question: Question,
        then: impl Then<Result<webhook::Outcome, Error>>,
    ) -> Flow {
        question.client = cx.client_id();
        question.transport = cx.framing.name(cx.format);
        question.protocol = if cx.format == Format::Protobuf { "protobuf" } else { "json" };
        question.user = self.own.map(|_| self.user(cx).into());
        if let Some(rare) = self.rare() {
            (question.meta, question.headers) = (rare.meta.clone(), rare.headers.clone());
        }
        // The question is held twice: as it is, and as the body of the call.
        self.charge(cx, CALL_BYTES + 2 * (question.data.len() + question.headers.footprint()))?;
        let (node, proxy) = (cx.node.clone(), proxy.clone());
        self.after(cx, async move { webhook::ask(&node, &proxy, question).await }, then)
    }
}

fn step<T: Send + 'static>(
    command: u32,
    charges: Vec<Arc<Charge>>,
    result: T,
    then: impl Then<T>,
) -> Step {
    Box::new(move |session, cx| {
        drop(charges);
        cx.command = command;
        then(session, cx, result)
    })
}

/// An error becomes a reply where there is a command to reply to, and a disconnect elsewhere.
fn settle(cx: &mut Context, flow: Flow) -> Outcome {
    let error = match flow {
        Ok(()) => return Ok(()),
        Err(Fault::Disconnect(disconnect)) => return Err(disconnect),
        Err(Fault::Error(error)) => error,
    };
    tracing::debug!(code = error.code, cause = ?error.cause, "refused a client's request");
    if cx.command != 0 {
        let _ = cx.reply(ReplyBody::Error(Error { cause: String::new(), ..error }));
        return Ok(());
    }
    let configured = &cx.settings.config.client.connect_code_to_unidirectional_disconnect;
    let mut transforms = configured.transforms.iter().filter(|_| configured.enabled);
    if let Some(transform) = transforms.find(|transform| transform.code == error.code) {
        return Err(Disconnect { code: transform.to.code, reason: transform.to.reason.clone() });
    }
    Err(match error.code {
        101 if cx.format == Format::Notify => Disconnect::invalid_token(),
        103 => Disconnect::permission_denied(),
        109 | 110 => Disconnect::expired(),
        111 => Disconnect::too_many_requests(),
        _ => Disconnect::internal_error(),
    })
}

/// One message's commands, and as many again from the API.
const WAITING_MAX: usize = 2048;
/// A task that waits for a backend.
pub const CALL_BYTES: usize = 2048;
