//! Grants that run out, and the ways to extend them.

use std::time::Duration;

use super::attach::Joining;
use super::flow::Flow;
use super::tokens::{self, Kind, Verified};
use super::{Context, Options, Outcome, Session, Subscription};
use crate::auth::Claims;
use crate::protocol::{
    Disconnect, Error, Expiry, Fault, PushBody, RefreshResult, ReplyBody, SubRefreshRequest,
    Unsubscribe,
};
use crate::settings::Settings;
use crate::webhook::{self, Question};

/// When a grant ends. Both are zero if it never does.
#[derive(Clone, Copy, Default)]
pub struct Lapse {
    /// Unix seconds.
    pub at: u32,
    /// Seconds from now.
    pub ttl: u32,
}

impl Lapse {
    pub fn of(expiry: Option<u64>, now: u64) -> Result<Self, Error> {
        match expiry.map(|expiry| expiry.saturating_sub(now).min(TTL_MAX)) {
            None => Ok(Self::default()),
            Some(0) => Err(Error::expired()),
            Some(ttl) => Ok(Self { at: (now + ttl) as u32, ttl: ttl as u32 }),
        }
    }
}

impl Session {
    /// When [`handle_time`](Self::handle_time) has something to do, as Unix time.
    pub fn deadline(&self, settings: &Settings) -> Option<Duration> {
        let of_subscriptions = self
            .listed()
            .iter()
            .filter_map(|subscription| subscription_deadline(subscription, settings));
        of_subscriptions.chain(self.own_deadline(settings)).min()
    }

    /// Ends whatever has run out, unless the backend extends it.
    pub fn handle_time(&mut self, cx: &mut Context) -> Outcome {
        let now = cx.unix_now;
        let is_due =
            move |deadline: Option<Duration>| deadline.is_some_and(|deadline| deadline <= now);
        if self.is_busy() || !is_due(self.deadline(cx.settings)) {
            return Ok(());
        }
        self.run(cx, |session, cx| {
            if is_due(session.own_deadline(cx.settings)) {
                return session.expire(cx);
            }
            while !session.is_busy() {
                let due = session
                    .subscriptions()
                    .find(|found| is_due(subscription_deadline(found, cx.settings)));
                let Some(subscription) = due else { break };
                session.expire_subscription(cx, subscription)?;
            }
            Ok(())
        })
    }

    /// An SDK's new token.
    pub(super) fn refresh(&mut self, cx: &mut Context, token: String) -> Flow {
        if token.is_empty() {
            return Err(Disconnect::bad_request().into());
        }
        // It may have been told to renew before a reload turned the webhook on.
        if cx.settings.config.refresh_proxy().is_some() {
            return Err(Disconnect::reconnect().into());
        }
        self.verify(cx, token, Kind::Connection, |session, cx, verified| {
            let (mut claims, lapse) = session.check_renewal(cx, verified)?;
            let channels = claims.take_channels();
            channels.keys().try_for_each(|channel| cx.settings.options(channel).map(drop))?;
            let gains =
                channels.keys().any(|channel| session.subscription_named(cx, channel).is_none());
            if gains || !session.lost_channels(cx, |name| channels.contains_key(name)).is_empty() {
                return Err(Disconnect::insufficient_state().into());
            }
            session.extend(cx, &claims, lapse);
            cx.reply(ReplyBody::Refresh(RefreshResult { expires: lapse.ttl > 0, ttl: lapse.ttl }))
        })
    }

    /// A `/notify` client's new token, which may change its channels.
    pub(super) fn renew(&mut self, cx: &mut Context, verified: Verified) -> Flow {
        let (mut claims, lapse) = self.check_renewal(cx, verified)?;
        let mut channels = claims.take_channels();
        let lost = self.lost_channels(cx, |name| channels.contains_key(name));
        channels.retain(|name, _| self.subscription_named(cx, name).is_none());
        if self.subscriptions().count() - lost.len() + channels.len()
            > cx.settings.config.client.channel_limit
        {
            return Err(Disconnect::channel_limit().into());
        }
        let gain = |(name, grant)| Joining::server_side(cx, name, grant, None, Options::FROM_TOKEN);
        let gained = channels.into_iter().map(gain).collect::<Result<_, _>>()?;

        self.extend(cx, &claims, lapse);
        cx.push(PushBody::Refresh(Expiry::after(lapse.ttl)));
        lost.into_iter()
            .for_each(|subscription| self.unsubscribe(cx, subscription, Unsubscribe::by_server()));
        self.subscribe_unasked(cx, gained)
    }

    pub(super) fn refresh_subscription(
        &mut self,
        cx: &mut Context,
        request: SubRefreshRequest,
    ) -> Flow {
        let SubRefreshRequest { channel, token } = request;
        let subscription =
            self.subscription_named(cx, &channel).ok_or_else(Error::permission_denied)?;
        if subscription.has(Options::SERVER_SIDE) {
            return Err(Disconnect::bad_request().into());
        }
        if cx.settings.options(&channel)?.sub_refresh_proxy_enabled {
            return Err(Disconnect::reconnect().into());
        }
        if token.is_empty() {
            return Err(Error::bad_request().into());
        }
        self.verify(cx, token, Kind::Subscription, move |session, cx, verified: Verified| {
            let claims = verified
                .map_err(|error| tokens::on_renewal(error, Disconnect::subscription_expired()))?;
            session.check_subscription_token(cx, &claims, &channel)?;
            let lapse = Lapse::of(claims.expiry(), cx.now())?;
            session.extend_subscription(cx, &channel, &claims, lapse);
            cx.reply(ReplyBody::SubRefresh(Expiry::after(lapse.ttl)))
        })
    }

    pub(super) fn extend(&mut self, cx: &Context, claims: &Claims, lapse: Lapse) {
        self.expires = lapse.at;
        if !claims.info.is_empty() {
            self.rare_mut().info = claims.info.clone();
            self.subscriptions().for_each(|subscription| self.update_presence(cx, subscription));
        }
        if !claims.meta.is_empty() {
            self.rare_mut().meta = claims.meta.clone();
        }
    }

    pub(super) fn extend_subscription(
        &mut self,
        cx: &Context,
        channel: &str,
        claims: &Claims,
        lapse: Lapse,
    ) {
        let Some(subscription) = self.subscription_named(cx, channel) else { return };
        self.store(Subscription { expires: lapse.at, ..subscription });
        if !claims.info.is_empty() {
            self.rare_mut().channel_info.insert(subscription.channel(), claims.info.clone());
            self.update_presence(cx, subscription);
        }
    }

    fn check_renewal(
        &mut self,
        cx: &Context,
        verified: Verified,
    ) -> Result<(Box<Claims>, Lapse), Fault> {
        let claims = verified.map_err(|error| tokens::on_renewal(error, Disconnect::expired()))?;
        if claims.user != self.user(cx) {
            return Err(tokens::misdirected("it renews another user's connection"));
        }
        self.take_identity(cx, &claims, true)?;
        let lapse = Lapse::of(claims.expiry(), cx.now())?;
        Ok((claims, lapse))
    }

    /// The subscriptions that the last token gave, and the new one does not.
    fn lost_channels(&self, cx: &Context, is_kept: impl Fn(&str) -> bool) -> Vec<Subscription> {
        let from_token = self.subscriptions().filter(|found| found.has(Options::FROM_TOKEN));
        from_token.filter(|found| !is_kept(&cx.node.hub.name(found.channel()))).collect()
    }

    fn own_deadline(&self, settings: &Settings) -> Option<Duration> {
        // The grace is for a client to send its token. The backend is asked on time.
        let config = &settings.config;
        let grace = if config.refresh_proxy().is_some() {
            Duration::ZERO
        } else {
            config.client.expired_close_delay
        };
        deadline(self.expires, grace)
    }

    fn expire(&mut self, cx: &mut Context) -> Flow {
        let proxy = cx.settings.config.refresh_proxy().ok_or_else(Disconnect::expired)?;
        let question = Question { is_refresh: true, ..Question::default() };
        self.ask(cx, proxy, question, |session, cx, outcome| {
            let (claims, lapse) = session
                .extension(cx, "", outcome)
                .filter(|(_, lapse)| lapse.ttl > 0)
                .ok_or_else(Disconnect::expired)?;
            session.extend(cx, &claims, lapse);
            Ok(())
        })
    }

    fn expire_subscription(&mut self, cx: &mut Context, subscription: Subscription) -> Flow {
        let channel = cx.node.hub.name(subscription.channel());
        let options = cx.settings.options(&channel).ok();
        let Some(proxy) = options.and_then(|options| cx.settings.config.sub_refresh_proxy(options))
        else {
            return self.interrupt(
                cx,
                subscription,
                Unsubscribe::expired(),
                Disconnect::subscription_expired(),
            );
        };
        let question =
            Question { channel: channel.to_string(), is_refresh: true, ..Question::default() };
        self.ask(cx, proxy, question, move |session, cx, outcome| {
            match (
                session.extension(cx, &channel, outcome),
                session.subscription_named(cx, &channel),
            ) {
                (Some((claims, lapse)), _) => {
                    session.extend_subscription(cx, &channel, &claims, lapse)
                }
                (None, Some(found)) => session.interrupt(
                    cx,
                    found,
                    Unsubscribe::expired(),
                    Disconnect::subscription_expired(),
                )?,
                (None, None) => {}
            }
            Ok(())
        })
    }

    /// What a refresh webhook's answer extends a grant to, if it does. The connection's own grant
    /// has an empty `channel`.
    fn extension(
        &mut self,
        cx: &Context,
        channel: &str,
        outcome: Result<webhook::Outcome, Error>,
    ) -> Option<(Claims, Lapse)> {
        let mut reprieves = std::mem::take(&mut self.rare_mut().reprieves);
        reprieves.retain(|name, _| name.is_empty() || self.subscription_named(cx, name).is_some());
        let last_second = reprieves.remove(channel);
        let claims = match outcome {
            // The backend is down, or says that its error will pass. That must not disconnect
            // everyone at once, nor keep anyone in for ever.
            Err(_) | Ok(Err(Fault::Error(Error { temporary: true, .. }))) => {
                let outage = cx.settings.config.limits.refresh_outage.as_secs();
                let last_second = last_second.unwrap_or(cx.now().saturating_add(outage));
                reprieves.insert(channel.into(), last_second);
                let next_try = last_second.min(cx.now() + outage.div_ceil(TRIES_IN_OUTAGE));
                Some(Claims { expire_at: Some(next_try as f64), ..Claims::default() })
            }
            Ok(outcome) => {
                let answer = outcome.ok().flatten();
                answer.filter(|answer| !answer.rest.expired).map(|answer| answer.claims)
            }
        };
        let extension = claims.and_then(|claims| {
            let lapse = Lapse::of(claims.expiry(), cx.now()).ok()?;
            Some((claims, lapse))
        });
        if extension.is_none() {
            reprieves.remove(channel);
        }
        self.rare_mut().reprieves = reprieves;
        extension
    }
}

fn subscription_deadline(subscription: &Subscription, settings: &Settings) -> Option<Duration> {
    deadline(subscription.expires, settings.config.client.expired_sub_close_delay)
}

fn deadline(expires: u32, grace: Duration) -> Option<Duration> {
    (expires != 0).then(|| Duration::from_secs(expires.into()).saturating_add(grace))
}

/// A year.
const TTL_MAX: u64 = 365 * 24 * 60 * 60;
const TRIES_IN_OUTAGE: u64 = 5;
