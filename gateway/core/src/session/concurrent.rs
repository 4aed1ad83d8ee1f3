//! `client.concurrency`: calls that a session does not wait for before it takes the next request.
//!
//! Only the waiting overlaps. Each result is still handled in its turn.

use futures_util::FutureExt;

use super::sequence::{Input, Pending};
use super::{
    Call, CallResult, Charges, Context, Effect, Flow, Progress, Request, RequestId, Session,
};

/// All that is needed to go on from such a call. It travels with the call.
pub struct Continuation {
    request: Option<RequestId>,
    pending: Pending,
    _charges: Charges,
}

/// The calls that are under way.
#[derive(Default)]
pub struct ConcurrentCalls {
    /// For each, the channel that it would subscribe the client to, if any.
    subscribing: Vec<Option<String>>,
    /// The next input has to wait until one of them is done.
    pub is_blocking: bool,
}

impl ConcurrentCalls {
    pub fn len(&self) -> usize {
        self.subscribing.len()
    }

    /// The channels that the backend has yet to decide on.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.subscribing.iter().filter_map(Option::as_deref)
    }

    /// Whether `input` must not overtake a subscribe that is under way.
    pub fn holds_up(&self, input: &Input) -> bool {
        let channel = match input {
            // An API call that unsubscribes must not be undone by an answer that was given before it.
            Input::Command(_) => return self.channels().next().is_some(),
            Input::Request(_, request, _) => match request {
                Request::Subscribe(request) => &request.channel,
                Request::History(request) => request.channel.as_str(),
                Request::RefreshSubscription(channel, _)
                | Request::Unsubscribe(channel)
                | Request::Publish(channel, _)
                | Request::Presence(channel)
                | Request::PresenceStats(channel) => channel,
                _ => return false,
            },
            _ => return false,
        };
        self.channels().any(|subscribing| subscribing == channel)
    }
}

impl Pending {
    /// Whether it concerns one request alone, so that the session may change meanwhile.
    pub(super) fn may_overlap(&self) -> bool {
        matches!(
            self,
            Self::SubscribeBackend(_) | Self::PublishBackend(..) | Self::RpcBackend | Self::Reply
        )
    }

    fn subscribing(&self) -> Option<String> {
        if let Self::SubscribeBackend(request) = self {
            Some(request.channel.clone())
        } else {
            None
        }
    }
}

impl Session {
    pub(super) fn call_concurrently(
        &mut self,
        cx: &mut Context,
        call: Call,
        pending: Pending,
    ) -> Flow {
        let rare = self.rare_mut();
        rare.concurrent.subscribing.push(pending.subscribing());
        rare.concurrent.is_blocking = rare.concurrent.len() >= cx.options.client.concurrency;
        let _charges = std::mem::take(&mut rare.charges);
        let continuation = Continuation { request: cx.request, pending, _charges };
        cx.effects.push(Effect::Call(call, Some(continuation.into())));
        Ok(())
    }

    /// Takes a call off the list, and returns what was waiting for it.
    pub(super) fn finish_concurrent(
        &mut self,
        cx: &mut Context,
        continuation: Continuation,
    ) -> Pending {
        let Continuation { request, pending, _charges: charges } = continuation;
        let (rare, channel) = (self.rare_mut(), pending.subscribing());
        let calls = &mut rare.concurrent.subscribing;
        calls.swap_remove(calls.iter().position(|it| *it == channel).expect("it was listed"));
        (rare.concurrent.is_blocking, rare.charges, cx.request) = (false, charges, request);
        pending
    }
}

impl Progress {
    /// Has the call's result come back with `continuation`. That always takes another step, since a
    /// session may start several such calls at once.
    pub fn followed_by(self, continuation: Box<Continuation>) -> Self {
        match self.ending_with(continuation) {
            done @ Self::Done(_) => Self::Compute(Box::new(|| done)),
            later => later,
        }
    }

    fn ending_with(self, continuation: Box<Continuation>) -> Self {
        match self {
            Self::Done(result) => Self::Done(CallResult::Concurrent(continuation, result.into())),
            Self::Compute(step) => Self::Compute(Box::new(|| step().ending_with(continuation))),
            Self::Await(step) => {
                Self::Await(step.map(|next| next.ending_with(continuation)).boxed())
            }
        }
    }
}
