//! A client's requests, taken one at a time in the order in which they came.

use super::permission::{ChannelAccess, Right};
use super::record::naming_channel;
use super::sequence::Pending;
use super::{
    Call, Context, Effect, Ending, Flow, Granted, Message, Reply, Request, Session, WebhookCall,
    WebhookKind,
};
use crate::limit::work;
use crate::{Content, Disconnect, Error, HistoryRequest, Payload, Publish, throttled};

impl Session {
    pub(super) fn execute(&mut self, cx: &mut Context, request: Request) -> Flow {
        match request {
            Request::Connect(request) => self.connect(cx, request),
            Request::Token(token) => self.take_token(cx, token),
            Request::Leave => {
                cx.effects.push(Effect::Leave);
                Ok(())
            }
            Request::Unserved(cause, answer) => {
                throttled!(info, client = cx.client_id(), "refused a client's request: {cause}");
                cx.reply(Message::Verbatim(answer))
            }
            _ if !self.is_open() => Err(Disconnect::bad_request().into()),
            Request::Refresh(token) => self.refresh(cx, token),
            Request::Subscribe(request) => {
                let name_channel = naming_channel(cx, &request);
                self.subscribe(cx, *request).map_err(name_channel)
            }
            Request::RefreshSubscription(name, token) => self.refresh_channel(cx, name, token),
            Request::Unsubscribe(channel) => {
                self.subscription_named(cx, &channel).map(|found| self.leave(cx, found));
                cx.reply(Message::Unsubscribed(channel, Ending::Asked))
            }
            Request::Publish(channel, data) => self.publish(cx, channel, data),
            Request::Presence(channel) => self.presence(cx, channel, Call::Presence),
            Request::PresenceStats(channel) => self.presence(cx, channel, Call::PresenceStats),
            Request::History(request) => self.history(cx, request),
            Request::Rpc(method, data) => self.rpc(cx, method, data),
            Request::Pong => {
                cx.effects.push(Effect::Pong);
                Ok(())
            }
            Request::Acknowledge(events) => {
                self.acknowledge(cx, events);
                Ok(())
            }
            Request::AcknowledgeNumber(number) => {
                cx.effects.push(Effect::AcknowledgeNumber(number));
                Ok(())
            }
            Request::Invalid(fault) => Err(fault),
        }
    }

    pub(super) fn publish_granted(
        &mut self,
        cx: &mut Context,
        channel: String,
        data: Payload,
        Granted { claims, mut content, .. }: Granted,
    ) -> Flow {
        if !cx.shared.hub.has_room(cx.options) {
            return Err(Error::too_many_requests().into());
        }
        let subscription = self.subscription_named(cx, &channel).map(|found| found.channel());
        content.publication.info = Some(self.client_info(cx, subscription).into());
        content.publication.data = if claims.data.is_empty() { data } else { claims.data };
        let publish = Publish::new(&channel, &content.into(), cx.options);
        let publish = publish.inspect_err(|_| _ = cx.shared.metrics.client_invalid.inc())?;
        cx.spend(work::of_fanout(cx.shared.hub.members(&publish.channel)));
        self.call(cx, Call::Publish(publish), Pending::Reply)
    }

    fn publish(&mut self, cx: &mut Context, channel: String, data: Payload) -> Flow {
        let access = ChannelAccess::new(cx.options, &channel, self.user(cx))?;
        let checked = cx.options.check_payload(access.namespace, &Content::of(data.clone()));
        checked.inspect_err(|_| _ = cx.shared.metrics.client_invalid.inc())?;
        let Some(proxy) = cx.options.publish_proxy(access.namespace) else {
            self.require(cx, &access, Right::Publish)?;
            return self.publish_granted(cx, channel, data, Granted::default());
        };
        let call = WebhookCall {
            kind: WebhookKind::Publish,
            channel: channel.clone(),
            data: data.clone(),
            ..Default::default()
        };
        self.call_webhook(cx, proxy, call, Pending::PublishBackend(channel, data))
    }

    fn presence(&mut self, cx: &mut Context, channel: String, call: fn(String) -> Call) -> Flow {
        let access = ChannelAccess::new(cx.options, &channel, self.user(cx))?;
        if !access.namespace.presence {
            return Err(Error::not_available().into());
        }
        self.require(cx, &access, Right::Presence)?;
        self.call(cx, call(channel), Pending::Reply)
    }

    fn history(&mut self, cx: &mut Context, mut request: Box<HistoryRequest>) -> Flow {
        let access = ChannelAccess::new(cx.options, &request.channel, self.user(cx))?;
        cx.options.required_retention(&request.channel)?;
        self.require(cx, &access, Right::History)?;
        request.limit = request.limit.min(cx.options.client.history_max_publication_limit);
        self.call(cx, Call::History(request), Pending::Reply)
    }

    fn rpc(&mut self, cx: &mut Context, method: String, data: Payload) -> Flow {
        let rpc = &cx.options.rpc;
        if rpc.ping.enabled && method == rpc.ping.method {
            return cx.reply(Message::RpcResult(Payload::new()));
        }
        if !rpc.all().any(|namespace| namespace.proxy_enabled) {
            let error =
                if rpc.ping.enabled { Error::method_not_found } else { Error::not_available };
            return Err(error().into());
        }
        let namespace = match method.split_once(rpc.namespace_boundary.as_str()) {
            Some((name, _)) => rpc.namespaces.iter().find(|namespace| namespace.name == name),
            None => Some(&rpc.without_namespace),
        };
        let proxy = cx.options.rpc_proxy(namespace.ok_or_else(Error::method_not_found)?);
        let call = WebhookCall { kind: WebhookKind::Rpc, method, data, ..WebhookCall::default() };
        self.call_webhook(cx, proxy.ok_or_else(Error::not_available)?, call, Pending::RpcBackend)
    }

    fn require(&self, cx: &Context, access: &ChannelAccess, right: Right) -> Flow {
        let allowed = access.may(right, self.subscription_named(cx, access.channel).is_some());
        if allowed { Ok(()) } else { Err(Error::permission_denied().into()) }
    }
}

pub(super) fn send_reply(cx: &mut Context, (reply, memory): Reply) -> Flow {
    let members_read = match &reply {
        Message::Presence(presence) => presence.found.len() as u32,
        Message::PresenceStats(stats) => stats.num_clients,
        _ => 0,
    };
    cx.reply(reply)?;
    cx.spend(work::of_fanout(members_read));
    cx.hold_until_sent(memory);
    Ok(())
}
