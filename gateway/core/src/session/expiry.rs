//! Grants that run out, and the ways to extend them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use super::connect::invalid_token;
use super::join::{NewSubscription, Purpose};
use super::sequence::Pending;
use super::{
    BackendResult, Call, Context, Ending, Flags, Flow, Message, Session, Status, Subscription,
    TokenKind, Verified, WebhookCall, WebhookKind,
};
use crate::options::Options;
use crate::{ChannelName, Claims, Disconnect, Error, Fault, Revocation};

/// When a grant ends, in Unix seconds.
#[derive(Clone, Copy)]
pub struct Expiry(pub NonZeroU32);

type Renewal = (Box<Claims>, Option<Expiry>);
/// Names one of a session's grants: that of a channel, or else that of the connection itself.
pub(super) type Expiring = Option<ChannelName>;

/// How a new token or session check changes the channels that the last one granted.
pub(super) struct Regrant {
    /// Those that the API had made, and that are granted from now on.
    adopted: Vec<Subscription>,
    lost: Vec<Subscription>,
    gained: Vec<NewSubscription>,
}

impl Expiry {
    /// `None` if the grant never ends, and an error if it has ended.
    pub(super) fn of(grant: &Claims, now: u64) -> Result<Option<Self>, Error> {
        match grant.expiry() {
            Some(at) if at <= now => Err(Error::expired()),
            at => {
                let at = at.map(|at| at.min(now + Revocation::SECONDS_MAX) as u32);
                Ok(at.and_then(NonZeroU32::new).map(Self))
            }
        }
    }

    fn plus(self, grace: Duration) -> Duration {
        Duration::from_secs(self.0.get().into()).saturating_add(grace)
    }
}

impl Session {
    /// When [`handle_time`](Self::handle_time) has something to do, as Unix time.
    pub fn deadline(&self, options: &Options) -> Option<Duration> {
        let listed = self.listed().iter().filter_map(|found| deadline_of(found, options));
        listed.chain(self.own_deadline(options)).chain(self.site_deadline()).min()
    }

    /// Ends whatever has run out, unless the backend extends it.
    pub fn handle_time(&mut self, cx: &mut Context) -> Status {
        let (now, options) = (cx.unix_now, cx.options);
        let is_due = |deadline: Option<Duration>| deadline.is_some_and(|deadline| deadline <= now);
        while !self.is_busy() && is_due(self.deadline(options)) {
            let due = self.subscriptions().find(|found| is_due(deadline_of(found, options)));
            let flow = match due {
                _ if is_due(self.own_deadline(options)) => self.expire(cx, None),
                Some(subscription) => self.expire(cx, Some(subscription)),
                None => self.check_again(cx),
            };
            self.conclude(cx, flow)?;
        }
        Ok(())
    }

    pub(super) fn refresh(&mut self, cx: &mut Context, token: String) -> Flow {
        // It may have been told to renew before a reload turned the webhook on.
        if cx.options.refresh_proxy().is_some() {
            return Err(Disconnect::reconnect().into());
        }
        self.verify(cx, token, Pending::RefreshToken)
    }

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

    pub(super) fn extend(&mut self, cx: &Context, claims: &Claims, expiry: Option<Expiry>) {
        self.expiry = expiry;
        if !claims.info.is_empty() {
            self.rare_mut().details.info = claims.info.clone();
            self.subscriptions().for_each(|subscription| self.update_presence(cx, subscription));
        }
        if !claims.meta.is_empty() {
            self.rare_mut().details.meta = claims.meta.clone();
        }
    }

    pub(super) fn extend_subscription(
        &mut self,
        cx: &Context,
        channel: &str,
        claims: &Claims,
        expiry: Option<Expiry>,
    ) {
        let Some(subscription) = self.subscription_named(cx, channel) else { return };
        self.store(Subscription { expiry, ..subscription });
        if !claims.info.is_empty() {
            self.rare_mut().channel_info.insert(subscription.channel(), claims.info.clone());
            self.update_presence(cx, subscription);
        }
    }

    /// Acts on a refresh webhook's answer.
    pub(super) fn finish_extension(
        &mut self,
        cx: &mut Context,
        channel: Expiring,
        answer: BackendResult,
    ) -> Flow {
        let claims = self.claims_from_refresh(cx, &channel, answer);
        let extension =
            claims.and_then(|claims| Some((Expiry::of(&claims, cx.now()).ok()?, claims)));
        match (channel, extension) {
            (None, Some((expiry @ Some(_), claims))) => self.extend(cx, &claims, expiry),
            (None, _) => return Err(Disconnect::expired().into()),
            (Some(channel), Some((expiry, claims))) => {
                self.extend_subscription(cx, &channel, &claims, expiry)
            }
            (Some(channel), None) => {
                let Some(found) = self.subscription_named(cx, &channel) else { return Ok(()) };
                return self.interrupt(cx, found, Ending::Expired);
            }
        }
        Ok(())
    }

    /// While the backend is down, or says that its error will pass, a grant is extended a little at
    /// a time. An outage must not disconnect everyone at once, nor keep anyone in for ever.
    fn claims_from_refresh(
        &mut self,
        cx: &Context,
        channel: &Expiring,
        answer: BackendResult,
    ) -> Option<Claims> {
        let mut outages = std::mem::take(&mut self.rare_mut().outages);
        outages.retain(|name, _| name.iter().all(|it| self.subscription_named(cx, it).is_some()));
        let (last_second, now) = (outages.remove(channel), cx.now());
        let claims = match answer {
            Err(Fault::Error(Error { temporary: true, .. })) => {
                let outage = cx.options.limits.refresh_outage.as_secs();
                let last_second = last_second.unwrap_or(now.saturating_add(outage));
                outages.extend((last_second > now).then(|| (channel.clone(), last_second)));
                let next_try = last_second.min(now + outage.div_ceil(TRIES_IN_OUTAGE));
                Some(Claims { expire_at: Some(next_try as f64), ..Claims::default() })
            }
            answer => answer.ok().flatten().filter(|it| !it.is_expired).map(|it| it.claims),
        };
        self.rare_mut().outages = outages;
        claims
    }

    /// A subscription has run out, or else the connection.
    fn expire(&mut self, cx: &mut Context, subscription: Option<Subscription>) -> Flow {
        let channel = subscription.map(|found| cx.shared.hub.name(found.channel()));
        let proxy = match &channel {
            Some(name) => {
                cx.options.namespace(name).ok().and_then(|it| cx.options.sub_refresh_proxy(it))
            }
            None => cx.options.refresh_proxy(),
        };
        let Some(proxy) = proxy else { return self.finish_extension(cx, channel, Ok(None)) };
        let name = channel.as_deref().unwrap_or_default().into();
        let kind = if channel.is_some() { WebhookKind::SubRefresh } else { WebhookKind::Refresh };
        let call = WebhookCall { kind, channel: name, ..WebhookCall::default() };
        self.ask(cx, proxy, call, Pending::Extension(channel))
    }

    fn check_renewal(&mut self, cx: &mut Context, token: Verified) -> Result<Renewal, Fault> {
        let claims =
            self.accept_token(cx, token, Disconnect::invalid_token, Disconnect::expired)?;
        if claims.user != self.user(cx) {
            return Err(invalid_token(cx, &self.user(cx), "it renews another user's connection"));
        }
        self.check_revocation(cx, &claims, true)?;
        let expiry = Expiry::of(&claims, cx.now())?;
        // From now on the token says how long the client may stay. Events that wait need their turn still.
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

    fn own_deadline(&self, options: &Options) -> Option<Duration> {
        // The grace is for a client to send its token. The backend is asked on time.
        let grace =
            options.refresh_proxy().map_or(options.client.expired_close_delay, |_| Duration::ZERO);
        self.expiry.map(|expiry| expiry.plus(grace))
    }
}

fn deadline_of(subscription: &Subscription, options: &Options) -> Option<Duration> {
    subscription.expiry.map(|expiry| expiry.plus(options.client.expired_sub_close_delay))
}

const TRIES_IN_OUTAGE: u64 = 5;
