//! Grants that run out, and the refresh webhooks that extend them.

use std::num::NonZeroU32;
use std::time::Duration;

use super::sequence::Pending;
use super::{
    BackendResult, Context, Ending, Flow, Session, Status, Subscription, WebhookCall, WebhookKind,
};
use crate::options::Options;
use crate::{ChannelName, Claims, Disconnect, Error, Fault, Revocation};

/// When a grant ends, in Unix seconds.
#[derive(Clone, Copy)]
pub struct Expiry(pub NonZeroU32);

/// Names one of a session's grants: that of a channel, or else that of the connection itself.
pub(super) type Expiring = Option<ChannelName>;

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
                None => self.start_recheck(cx),
            };
            self.conclude(cx, flow)?;
        }
        Ok(())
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
        self.call_webhook(cx, proxy, call, Pending::Extension(channel))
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
