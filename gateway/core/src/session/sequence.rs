//! Doing one thing at a time, when some things finish on another thread.

use std::sync::Arc;

use super::admit::Admission;
use super::expiry::Expiring;
use super::join::Join;
use super::record::naming_channel;
use super::{
    Call, CallResult, ConnectRequest, Context, Continuation, Effect, Flow, GapCause, Granted,
    Message, Request, RequestId, Session, Status, SubscribeRequest, WebhookCall,
};
use crate::hub::{ForUser, Post};
use crate::limit::{Budget, Charge};
use crate::options::Proxy;
use crate::{Disconnect, Payload, UserCommand};

pub type Charges = Vec<Arc<Charge>>;
pub type PostedCommand = Arc<ForUser<UserCommand>>;

/// Something that a session does in its turn.
pub enum Input {
    Message(Vec<u8>, Charge),
    /// The requests of one message share its charge.
    Request(Option<RequestId>, Request, Arc<Charge>),
    Command(PostedCommand),
    Gap(GapCause),
    /// An event that waits for a session check, or behind another event that does. All other events
    /// bypass the queue.
    Event(Arc<Post>),
    /// The result of a call that the session has not been waiting for.
    Result(Box<Continuation>, Box<CallResult>),
}

/// What a busy session is waiting for, with what it needs to go on.
pub enum Pending {
    Requests,
    ConnectToken(Box<ConnectRequest>),
    ConnectBackend(Box<ConnectRequest>),
    ConnectSite(Box<ConnectRequest>),
    /// The session check of a client that is in.
    SiteRecheck,
    /// `single_connection` is closing the user's other connections.
    OthersClosed {
        admission: Box<Admission>,
        has_seen_own_command: bool,
    },
    Positions(Box<Join>),
    RefreshToken,
    RenewalToken,
    SubscribeToken(Box<SubscribeRequest>),
    SubscribeBackend(Box<SubscribeRequest>),
    ChannelToken(String),
    Extension(Expiring),
    PublishBackend(String, Payload),
    RpcBackend,
    Reply,
}

impl Session {
    pub fn handle_message(&mut self, cx: &mut Context, message: Vec<u8>) -> Status {
        let charge = self.budget(cx).charge(message.capacity());
        self.run_in_turn(cx, Input::Message(message, charge))
    }

    /// Goes on from the call, or the decoding, that the session was waiting for.
    pub fn handle_result(&mut self, cx: &mut Context, result: CallResult) -> Status {
        if let CallResult::Concurrent(continuation, result) = result {
            self.rare_mut().queue.push_back(Input::Result(continuation, result));
            return self.conclude(cx, Ok(()));
        }
        let pending = self.existing_rare_mut().and_then(|rare| rare.pending.take());
        let (request, pending) = pending.expect("only a busy session has a call under way");
        cx.request = request;
        let flow = self.resume(cx, pending, result);
        self.conclude(cx, flow)
    }

    /// Whether it can take no input now.
    pub fn is_busy(&self) -> bool {
        self.rare().is_some_and(|rare| rare.pending.is_some() || rare.concurrent.is_blocking)
    }

    /// Whether it expects the result of any call.
    pub fn has_calls(&self) -> bool {
        self.rare().is_some_and(|rare| rare.pending.is_some() || rare.concurrent.len() > 0)
    }

    /// The charges that a call must keep while it waits: the session's, and a new one for the
    /// `bytes` that the call holds. An open session's bytes were checked against the budget as they
    /// were read. Those of a client that has not signed in may have come in its HTTP head, so they
    /// are checked here.
    pub fn charge_call(&self, cx: &Context, bytes: usize) -> Result<Charges, Disconnect> {
        let (budget, is_free) = (self.budget(cx), self.is_open() || bytes == 0);
        let charge = if is_free { Some(budget.charge(bytes)) } else { budget.take(bytes) };
        let charge = Arc::new(charge.ok_or_else(Disconnect::too_many_requests)?);
        Ok(self.rare().into_iter().flat_map(|it| it.charges.clone()).chain([charge]).collect())
    }

    /// Counts `bytes` until the client is in and its request is answered.
    pub(super) fn charge(&mut self, cx: &Context, bytes: usize) -> Status {
        if bytes > 0 {
            let charge = self.budget(cx).take(bytes).ok_or_else(Disconnect::too_many_requests)?;
            self.rare_mut().charges.push(charge.into());
        }
        Ok(())
    }

    pub(super) fn pending(&self) -> Option<&Pending> {
        self.rare()?.pending.as_ref().map(|(_, pending)| pending)
    }

    pub(super) fn pending_mut(&mut self) -> Option<&mut Pending> {
        self.existing_rare_mut()?.pending.as_mut().map(|(_, pending)| pending)
    }

    pub(super) fn call(&mut self, cx: &mut Context, call: Call, pending: Pending) -> Flow {
        match cx.options.client.concurrency > 1 && pending.may_overlap() {
            true => self.call_concurrently(cx, call, pending),
            false => self.wait_for(cx, Effect::Call(call, None), pending),
        }
    }

    /// Calls a webhook about this client.
    pub(super) fn call_webhook(
        &mut self,
        cx: &mut Context,
        proxy: &Proxy,
        call: WebhookCall,
        then: Pending,
    ) -> Flow {
        let details = self.details();
        let call = WebhookCall {
            proxy: proxy.clone(),
            client: cx.client_id(),
            transport: cx.profile.transport,
            encoding: cx.profile.encoding,
            user: self.own.map(|_| self.user(cx).into()),
            meta: details
                .filter(|_| proxy.include_connection_meta)
                .map(|it| it.meta.clone())
                .unwrap_or_default(),
            headers: details.map(|details| details.headers.clone()).unwrap_or_default(),
            ..call
        };
        // It is held twice: as it is, and as the body of the request.
        self.charge(cx, 2 * (call.data.len() + call.headers.footprint()))?;
        self.call(cx, Call::Webhook(call.into()), then)
    }

    /// Handles `input` once all that came before it is done.
    pub(super) fn run_in_turn(&mut self, cx: &mut Context, input: Input) -> Status {
        if !self.is_busy() {
            let flow = self.take_input(cx, input);
            return self.conclude(cx, flow);
        }
        self.enqueue(input)
    }

    pub(super) fn enqueue(&mut self, input: Input) -> Status {
        let queue = &mut self.rare_mut().queue;
        queue.push_back(input);
        if queue.len() > QUEUE_MAX { Err(Disconnect::too_many_requests()) } else { Ok(()) }
    }

    /// Reports how a step went, and then works through the queue until the session is busy.
    pub(super) fn conclude(&mut self, cx: &mut Context, flow: Flow) -> Status {
        self.report(cx, flow)?;
        while self.pending().is_none() {
            let is_open = self.is_open();
            let Some(rare) = self.existing_rare_mut() else { break };
            if is_open {
                rare.charges = Vec::new();
            }
            // Results go first, since the rest may be waiting for them.
            let result = || rare.queue.iter().position(|it| matches!(it, Input::Result(..)));
            let result = (rare.concurrent.len() > 0).then(result).flatten();
            let next = result.or((!rare.concurrent.is_blocking).then_some(0));
            let Some(input) = next.and_then(|index| rare.queue.remove(index)) else { break };
            cx.request = None;
            let flow = self.take_input(cx, input);
            self.report(cx, flow)?;
        }
        self.tidy();
        Ok(())
    }

    fn take_input(&mut self, cx: &mut Context, input: Input) -> Flow {
        if self.must_check_before(cx, &input) {
            self.rare_mut().queue.push_front(input);
            return self.start_recheck(cx);
        }
        if let Some(rare) = self.existing_rare_mut().filter(|it| it.concurrent.holds_up(&input)) {
            rare.queue.push_front(input);
            rare.concurrent.is_blocking = true;
            return Ok(());
        }
        match input {
            Input::Result(continuation, result) => {
                let pending = self.finish_concurrent(cx, *continuation);
                self.resume(cx, pending, *result)
            }
            Input::Message(message, _charge) => {
                self.wait_for(cx, Effect::Decode(message, self.budget(cx)), Pending::Requests)
            }
            Input::Request(id, request, charge) => {
                cx.request = id;
                self.rare_mut().charges.push(charge);
                self.execute(cx, request)
            }
            Input::Command(command) => self.carry_out(cx, &command.what.action),
            Input::Gap(cause) => self.tell_of_gap(cx, cause),
            Input::Event(post) => self.write_event(cx, &post),
        }
    }

    fn resume(&mut self, cx: &mut Context, pending: Pending, result: CallResult) -> Flow {
        use CallResult::*;
        match (pending, result) {
            (Pending::Requests, Requests(decoded)) => {
                let (requests, charge) = decoded.map(|(all, charge)| (all, Arc::new(charge)))?;
                for (id, request) in requests.into_iter().rev() {
                    self.rare_mut().queue.push_front(Input::Request(id, request, charge.clone()));
                }
                Ok(())
            }
            (Pending::ConnectToken(it), Token(token)) => self.connect_by_token(cx, token, it),
            (Pending::ConnectBackend(it), Backend(said)) => self.connect_by_backend(cx, said, *it),
            (Pending::ConnectSite(it), Site(said)) => self.connect_by_site(cx, said, *it),
            (Pending::SiteRecheck, Site(said)) => self.finish_recheck(cx, said),
            (Pending::OthersClosed { admission, .. }, CommandSent) => {
                self.join_first_channels(cx, *admission)
            }
            (Pending::Positions(join), Positions(pages)) => self.finish_join(cx, *join, pages),
            (Pending::RefreshToken, Token(token)) => self.finish_refresh(cx, token),
            (Pending::RenewalToken, Token(token)) => self.finish_renewal(cx, token),
            (Pending::SubscribeToken(it), Token(token)) => {
                let name_channel = naming_channel(cx, &it);
                self.subscribe_by_token(cx, *it, token).map_err(name_channel)
            }
            (Pending::SubscribeBackend(request), Backend(answer)) => {
                let name_channel = naming_channel(cx, &request);
                let grant = |it: Option<Box<Granted>>| {
                    self.subscribe_granted(cx, *request, it.unwrap_or_default().claims)
                };
                answer.and_then(grant).map_err(name_channel)
            }
            (Pending::ChannelToken(name), Token(token)) => self.renew_channel(cx, &name, token),
            (Pending::Extension(grant), Backend(answer)) => {
                self.finish_extension(cx, grant, answer)
            }
            (Pending::PublishBackend(channel, data), Backend(answer)) => {
                self.publish_granted(cx, channel, data, *answer?.unwrap_or_default())
            }
            (Pending::RpcBackend, Backend(answer)) => {
                cx.reply(Message::RpcResult(answer?.unwrap_or_default().claims.data))
            }
            (Pending::Reply, Reply(reply)) => super::requests::send_reply(cx, reply?),
            _ => unreachable!("each call has one kind of result"),
        }
    }

    fn wait_for(&mut self, cx: &mut Context, effect: Effect, pending: Pending) -> Flow {
        self.rare_mut().pending = Some((cx.request, pending));
        cx.effects.push(effect);
        Ok(())
    }

    fn budget(&self, cx: &Context) -> Budget {
        cx.shared.limits.budget(self.is_open(), &cx.options.limits)
    }
}

/// One message's requests, and as many commands again from the API.
const QUEUE_MAX: usize = 2048;
