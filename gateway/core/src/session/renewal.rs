//! New credentials for a client that is connected, and how they change its channels.

use std::collections::BTreeMap;

use super::connect::invalid_token;
use super::join::Purpose;
use super::new_subscription::NewSubscription;
use super::sequence::Pending;
use super::{
    Call, Context, Ending, Expiry, Flags, Flow, Message, Session, Subscription, TokenKind, Verified,
};
use crate::{Claims, Disconnect, Error, Fault};

type Renewal = (Box<Claims>, Option<Expiry>);

/// How a new token or session check changes the channels that the last one granted.
pub(super) struct Regrant {
    /// Server-side subscriptions that exist already, such as by an API call, and that count as
    /// granted from now on.
    adopted: Vec<Subscription>,
    lost: Vec<Subscription>,
    gained: Vec<NewSubscription>,
}

impl Session {
    pub(super) fn refresh(&mut self, cx: &mut Context, token: String) -> Flow {
        // It may have been told to renew before a reload turned the webhook on.
        if cx.options.refresh_proxy().is_some() {
            return Err(Disconnect::reconnect().into());
        }
        self.verify(cx, token, Pending::RefreshToken)
    }

    /// Finishes a [`Request::Refresh`](super::Request::Refresh). The new token must grant the same
    /// channels as the old one, or the client has to reconnect.
    pub(super) fn finish_refresh(&mut self, cx: &mut Context, verified: Verified) -> Flow {
        let (mut claims, expiry) = self.check_renewal(cx, verified)?;
        let channels = claims.take_channels();
        channels.keys().try_for_each(|channel| cx.options.namespace(channel).map(drop))?;
        let gains = channels.keys().any(|channel| self.subscription_named(cx, channel).is_none());
        if gains || !self.lost_channels(cx, |name| channels.contains_key(name)).is_empty() {
            return Err(Disconnect::insufficient_state().into());
        }
        self.extend(cx, &claims, expiry);
        cx.reply(Message::Refreshed(cx.ttl(expiry)))
    }

    /// Finishes a [`Request::Token`](super::Request::Token) from a connected client. The session
    /// joins and leaves channels to match the new token.
    pub(super) fn finish_renewal(&mut self, cx: &mut Context, verified: Verified) -> Flow {
        let (mut claims, expiry) = self.check_renewal(cx, verified)?;
        let change = self.plan_regrant(cx, claims.take_channels())?;
        self.extend(cx, &claims, expiry);
        cx.push(Message::Refreshed(cx.ttl(expiry)));
        self.regrant(cx, change)
    }

    pub(super) fn plan_regrant(
        &self,
        cx: &Context,
        mut channels: BTreeMap<String, Claims>,
    ) -> Result<Regrant, Fault> {
        let lost = self.lost_channels(cx, |name| channels.contains_key(name));
        let present = channels.keys().filter_map(|name| self.subscription_named(cx, name));
        let adopted = present
            .filter(|it| it.has(Flags::SERVER_SIDE) && self.own != Some(it.channel()))
            .collect();
        channels.retain(|name, _| self.subscription_named(cx, name).is_none());
        let count = self.subscriptions().count() - lost.len() + channels.len();
        if count > cx.options.client.channel_limit {
            return Err(Disconnect::channel_limit().into());
        }
        let gain = |(name, grant)| NewSubscription::server_side(cx, name, grant, Flags::GRANTED);
        Ok(Regrant {
            adopted,
            lost,
            gained: channels.into_iter().map(gain).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn regrant(&mut self, cx: &mut Context, change: Regrant) -> Flow {
        let Regrant { adopted, lost, gained } = change;
        adopted
            .into_iter()
            .for_each(|it| self.store(Subscription { flags: it.flags | Flags::GRANTED, ..it }));
        lost.into_iter().for_each(|found| self.unsubscribe(cx, found, Ending::Asked));
        self.join(cx, gained, Purpose::Unasked)
    }

    pub(super) fn refresh_channel(
        &mut self,
        cx: &mut Context,
        channel: String,
        token: String,
    ) -> Flow {
        let found = self.subscription_named(cx, &channel).ok_or_else(Error::permission_denied)?;
        if found.has(Flags::SERVER_SIDE) {
            return Err(Disconnect::bad_request().into());
        }
        if cx.options.namespace(&channel)?.sub_refresh_proxy_enabled {
            return Err(Disconnect::reconnect().into());
        }
        if token.is_empty() {
            return Err(Error::bad_request().into());
        }
        let call = Call::VerifyToken(TokenKind::Subscription, token);
        self.call(cx, call, Pending::ChannelToken(channel))
    }

    pub(super) fn renew_channel(
        &mut self,
        cx: &mut Context,
        channel: &str,
        token: Verified,
    ) -> Flow {
        let claims = self.accept_token(
            cx,
            token,
            Disconnect::invalid_token,
            Disconnect::subscription_expired,
        )?;
        self.check_channel_token(cx, &claims, channel)?;
        let expiry = Expiry::of(&claims, cx.now())?;
        self.extend_subscription(cx, channel, &claims, expiry);
        cx.reply(Message::SubscriptionRefreshed(cx.ttl(expiry)))
    }

    fn check_renewal(&mut self, cx: &mut Context, token: Verified) -> Result<Renewal, Fault> {
        let claims =
            self.accept_token(cx, token, Disconnect::invalid_token, Disconnect::expired)?;
        if claims.user != self.user(cx) {
            return Err(invalid_token(cx, &self.user(cx), "it renews another user's connection"));
        }
        self.check_revocation(cx, &claims, true)?;
        let expiry = Expiry::of(&claims, cx.now())?;
        // From now on the token, and not the site, says how long the client may stay. But events
        // that are queued for a session check still need that check.
        if !self.has_queued_events() {
            self.set_site(None);
        }
        Ok((claims, expiry))
    }

    /// The subscriptions that the last token or session check gave, and the new one does not.
    fn lost_channels(&self, cx: &Context, is_kept: impl Fn(&str) -> bool) -> Vec<Subscription> {
        let granted = self.subscriptions().filter(|found| found.has(Flags::GRANTED));
        granted.filter(|found| !is_kept(&cx.shared.hub.name(found.channel()))).collect()
    }
}
