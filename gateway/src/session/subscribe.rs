//! A client's own subscriptions.

use super::attach::{Attached, Joining};
use super::flow::Flow;
use super::permission::{self, Action, Entry};
use super::tokens::{self, Kind, Verified};
use super::{Context, Session};
use crate::auth::Claims;
use crate::protocol::{Disconnect, Empty, Error, Fault, ReplyBody, SubscribeRequest};
use crate::webhook::{self, Question};

impl Session {
    pub(super) fn subscribe(
        &mut self,
        cx: &mut Context,
        mut request: Box<SubscribeRequest>,
    ) -> Flow {
        refuse_unsupported(&request)?;
        let (settings, channel) = (cx.settings, &request.channel);
        if channel.len() > settings.config.channel.max_length {
            return Err(Error::bad_request()
                .because("the channel is over channel.max_length")
                .into());
        }
        if self.subscription_named(cx, channel).is_some() {
            return Err(Error::already_subscribed().into());
        }
        if self.subscriptions().count() >= settings.config.client.channel_limit {
            return Err(Error::limit_exceeded().into());
        }
        let options = permission::resolve(settings, channel)?;

        if !request.token.is_empty() {
            let token = std::mem::take(&mut request.token);
            return self.verify(
                cx,
                token,
                Kind::Subscription,
                |session, cx, verified: Verified| {
                    let claims = verified
                        .map_err(|error| tokens::on_first_use(error, Error::permission_denied()))?;
                    session.check_subscription_token(cx, &claims, &request.channel)?;
                    session.subscribe_granted(cx, request, *claims, true)
                },
            );
        }
        match (
            permission::entry(settings, options, channel, &self.user(cx)),
            settings.config.subscribe_proxy(options),
        ) {
            (Entry::Allowed, _) => self.subscribe_granted(cx, request, Claims::default(), true),
            (Entry::AskBackend, Some(proxy)) => {
                let question = Question {
                    channel: channel.clone(),
                    data: request.data.clone(),
                    ..Question::default()
                };
                self.ask(
                    cx,
                    proxy,
                    question,
                    |session, cx, outcome: Result<webhook::Outcome, Error>| {
                        let grant = outcome??.map(|answer| answer.claims).unwrap_or_default();
                        session.subscribe_granted(cx, request, grant, false)
                    },
                )
            }
            _ => Err(Error::permission_denied().into()),
        }
    }

    pub(super) fn unsubscribe_at_wish(&mut self, cx: &mut Context, channel: &str) -> Flow {
        if let Some(subscription) = self.subscription_named(cx, channel) {
            self.leave(cx, subscription);
        }
        cx.reply(ReplyBody::Unsubscribe(Empty {}))
    }

    pub(super) fn check_subscription_token(
        &self,
        cx: &Context,
        claims: &Claims,
        channel: &str,
    ) -> Flow {
        cx.settings.options(&claims.channel)?;
        let for_this_client = claims.client.is_empty() || claims.client == cx.client_id();
        if claims.channel != channel || claims.user != self.user(cx) || !for_this_client {
            return Err(tokens::misdirected("it is for another user, channel or client"));
        }
        Ok(())
    }

    /// `chooses` is whether the client has a say in the options, which it has not after a webhook.
    fn subscribe_granted(
        &mut self,
        cx: &mut Context,
        request: Box<SubscribeRequest>,
        grant: Claims,
        chooses: bool,
    ) -> Flow {
        let (settings, user) = (cx.settings, self.user(cx));
        let options = settings.options(&request.channel)?;
        let mut joining = Joining::new(cx, request.channel.clone(), grant, Some(request.clone()))?;
        if chooses {
            let may =
                |action| permission::may(action, settings, options, &request.channel, &user, true);
            joining.allow_wishes(&request, options, may(Action::History), may(Action::Presence));
        }
        let backend_refreshes = options.sub_refresh_proxy_enabled;
        self.attach(cx, vec![joining], move |_, cx, attached: Result<Attached, Error>| {
            let (_, mut result) = attached?.remove(0);
            if backend_refreshes {
                (result.expires, result.ttl) = (false, 0);
            }
            cx.reply(ReplyBody::Subscribe(result))
        })
    }
}

/// Answers for the features that are left out, each as its SDK expects of a server without it.
fn refuse_unsupported(request: &SubscribeRequest) -> Result<(), Fault> {
    match request.r#type {
        // Deltas are an offer: without a word of them in the result, the SDK takes whole payloads.
        _ if !["", "fossil"].contains(&request.delta.as_str()) => {
            Err(Disconnect::bad_request().into())
        }
        // Ignoring a filter would deliver what the client asked not to see.
        _ if request.tf.is_some() => {
            Err(Error::bad_request().because("filters on tags are not supported").into())
        }
        0 => Ok(()),
        1..=3 => {
            Err(Error::permission_denied().because("map subscriptions are not supported").into())
        }
        _ => Err(Error::not_available().because("shared polls are not supported").into()),
    }
}
