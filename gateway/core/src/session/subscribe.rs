//! A client's own subscriptions.

use super::connect::{invalid_token, token_fault};
use super::join::{NewSubscription, Purpose};
use super::permission::{self, Entry, Right};
use super::sequence::Pending;
use super::{Call, Context, Flow, Session, SubscribeRequest, TokenKind, Verified, WebhookCall};
use crate::{Claims, Error};

impl Session {
    pub(super) fn subscribe(
        &mut self,
        cx: &mut Context,
        mut request: Box<SubscribeRequest>,
    ) -> Flow {
        let (options, channel) = (cx.options, &request.channel);
        if channel.len() > options.channel.max_length {
            Err(Error::bad_request().because("the channel is over channel.max_length"))?;
        }
        if self.subscription_named(cx, channel).is_some() {
            return Err(Error::already_subscribed().into());
        }
        if self.subscriptions().count() >= options.client.channel_limit {
            return Err(Error::limit_exceeded().into());
        }
        let namespace = permission::resolve(options, channel)?;

        if !request.token.is_empty() {
            let call =
                Call::VerifyToken(TokenKind::Subscription, std::mem::take(&mut request.token));
            return self.call(cx, call, Pending::SubscribeToken(request));
        }
        let entry = permission::entry(options, namespace, channel, &self.user(cx));
        match (entry, options.subscribe_proxy(namespace)) {
            (Entry::Allowed, _) => self.subscribe_granted(cx, *request, Claims::default(), true),
            (Entry::AskBackend, Some(proxy)) => {
                let (channel, data) = (channel.clone(), request.data.clone());
                let call = WebhookCall { channel, data, ..WebhookCall::default() };
                self.ask(cx, proxy, call, Pending::SubscribeBackend(request))
            }
            _ => Err(Error::permission_denied().into()),
        }
    }

    pub(super) fn subscribe_by_token(
        &mut self,
        cx: &mut Context,
        request: SubscribeRequest,
        verified: Verified,
    ) -> Flow {
        let claims = verified.map_err(|error| {
            token_fault(error, Error::permission_denied(), Error::token_expired())
        })?;
        self.check_subscription_token(cx, &claims, &request.channel)?;
        self.subscribe_granted(cx, request, *claims, true)
    }

    pub(super) fn check_subscription_token(
        &self,
        cx: &Context,
        claims: &Claims,
        channel: &str,
    ) -> Flow {
        cx.options.namespace(&claims.channel)?;
        let for_this_client = claims.client.is_empty() || claims.client == cx.client_id();
        if claims.channel != channel || claims.user != self.user(cx) || !for_this_client {
            return Err(invalid_token("it is for another user, channel or client"));
        }
        Ok(())
    }

    /// After a webhook, the client has no say in the subscription's options.
    pub(super) fn subscribe_granted(
        &mut self,
        cx: &mut Context,
        mut request: SubscribeRequest,
        grant: Claims,
        client_chooses: bool,
    ) -> Flow {
        let (options, user, channel) = (cx.options, self.user(cx), &request.channel);
        let namespace = options.namespace(channel)?;
        let mut new = NewSubscription::new(cx, channel.clone(), grant, request.resume.take())?;
        if client_chooses {
            let may = |right| permission::may(right, options, namespace, channel, &user, true);
            new.allow_choices(&request, namespace, may(Right::History), may(Right::Presence));
        }
        let tells_ttl = !namespace.sub_refresh_proxy_enabled;
        self.join(cx, vec![new], Purpose::Subscribe { tells_ttl })
    }
}
