//! A client's own subscriptions.

use std::mem::take;

use super::connect::invalid_token;
use super::join::Purpose;
use super::new_subscription::NewSubscription;
use super::permission::{ChannelAccess, SubscribeRule};
use super::sequence::Pending;
use super::{
    Call, Context, Flow, Session, SubscribeRequest, TokenKind, Verified, View, WebhookCall,
    WebhookKind,
};
use crate::{Claims, Error};

impl Session {
    pub(super) fn subscribe(&mut self, cx: &mut Context, mut request: SubscribeRequest) -> Flow {
        let (options, channel) = (cx.options, &request.channel);
        if channel.len() > options.channel.max_length {
            Err(Error::invalid("the channel is over channel.max_length"))?;
        }
        self.check_can_subscribe(cx, channel)?;
        let access = ChannelAccess::new(options, channel, self.user(cx))?;

        if !request.token.is_empty() {
            let call = Call::VerifyToken(TokenKind::Subscription, take(&mut request.token));
            return self.call(cx, call, Pending::SubscribeToken(request.into()));
        }
        match (access.subscribe_rule(), options.subscribe_proxy(access.namespace)) {
            (SubscribeRule::Allowed, _) => self.subscribe_granted(cx, request, Claims::default()),
            (SubscribeRule::AskBackend, Some(proxy)) => {
                let (channel, data) = (channel.clone(), request.data.clone());
                let call = WebhookCall {
                    kind: WebhookKind::Subscribe,
                    channel,
                    data,
                    ..WebhookCall::default()
                };
                // After a webhook, the client has no say in the subscription's options.
                (request.wants_position, request.wants_recovery, request.wants_joins) =
                    Default::default();
                self.call_webhook(cx, proxy, call, Pending::SubscribeBackend(request.into()))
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
        let claims =
            self.accept_token(cx, verified, Error::permission_denied, Error::token_expired)?;
        self.check_channel_token(cx, &claims, &request.channel)?;
        self.subscribe_granted(cx, request, *claims)
    }

    pub(super) fn check_channel_token(&self, cx: &Context, claims: &Claims, channel: &str) -> Flow {
        cx.options.namespace(&claims.channel)?;
        let for_this_client = claims.client.is_empty() || claims.client == cx.client_id();
        if claims.channel != channel || claims.user != self.user(cx) || !for_this_client {
            return Err(invalid_token(
                cx,
                &self.user(cx),
                "it is for another user, channel or client",
            ));
        }
        Ok(())
    }

    /// Makes a subscription that has been allowed.
    pub(super) fn subscribe_granted(
        &mut self,
        cx: &mut Context,
        request: SubscribeRequest,
        grant: Claims,
    ) -> Flow {
        // With `client.concurrency`, the session may have changed while the backend was asked.
        self.check_can_subscribe(cx, &request.channel)?;
        let mut new = NewSubscription::new(cx, request.channel.clone(), grant)?;
        let access = ChannelAccess::new(cx.options, &request.channel, self.user(cx))?;
        new.allow_choices(&request, &access);
        new.offer_deltas(cx, request.wants_deltas);
        if let Some(filter) = request.filter {
            if !access.namespace.allow_tags_filter {
                Err(Error::invalid("the channel does not have allow_tags_filter"))?;
            }
            let filter = filter?;
            self.check_filter_fits(&filter)?;
            // It takes the place of deltas, which are shared only among those who get every event.
            new.view = Some(View::Filtered(filter));
        }
        self.join(cx, vec![new.resuming(request.resume)], Purpose::Subscribe)
    }

    fn check_can_subscribe(&self, cx: &Context, channel: &str) -> Result<(), Error> {
        if self.subscription_named(cx, channel).is_some() {
            return Err(Error::already_subscribed());
        }
        let has_room = self.subscriptions().count() < cx.options.client.channel_limit;
        has_room.then_some(()).ok_or_else(Error::limit_exceeded)
    }
}
