//! Letting a client in, and keeping it in, on the strength of a token.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Context, Effect, Flow, Session, Step};
use crate::auth::{Claims, Token, TokenError};
use crate::ops::throttled;
use crate::protocol::{
    CHANNEL_BYTES_MAX, ChannelName, ConnectPush, Disconnect, Push, PushBody, SubscribeResult,
    from_json_object,
};
use crate::settings::Settings;

/// What a request offers to say who it is from.
pub enum Credentials {
    Token(String),
    /// Nothing yet.
    FirstMessage,
}

impl Session {
    pub(super) fn verify(&mut self, cx: &mut Context, token: String) -> Flow {
        let token = Token::parse(token).map_err(refuse)?;
        if token.is_cheap() {
            let claims = check(&token, cx.settings, cx.unix_now.as_secs());
            return self.handle_step(cx, Step::Identified(claims));
        }
        cx.compute(token.len(), move |settings, now| {
            Step::Identified(check(&token, settings, now))
        });
        Ok(())
    }

    pub(super) fn admit(&mut self, cx: &mut Context, mut claims: Box<Claims>) -> Flow {
        let personal = cx.settings.personal_channel(&claims.sub);
        let channels = granted_channels(&mut claims, &personal, cx.settings)?;
        let ttl = self.set_expiry(cx, &claims);
        if let limit @ 1.. = cx.settings.config.client.user_connection_limit {
            let permit = cx.node.limits.per_user.take(&claims.sub, limit);
            self.hold(permit.ok_or(Disconnect::CONNECTION_LIMIT)?);
        }
        self.gaps_known = cx.node.hub.gaps() as u16;
        self.subscriptions.join_personal(cx, &personal);
        channels.iter().for_each(|channel| self.subscriptions.join(cx, channel));

        let subs =
            channels.into_iter().chain([personal]).map(|name| (name, SubscribeResult::default()));
        cx.push(PushBody::Connect(Box::new(ConnectPush {
            client: cx.node.client_ids.name(cx.id.to_bits()),
            version: env!("CARGO_PKG_VERSION"),
            subs: subs.collect(),
            expires: ttl > 0,
            ttl,
            ping: cx.settings.config.client.ping_interval.as_secs_f64().ceil() as u32,
        })));
        cx.effects.push(Effect::Admit);
        Ok(())
    }

    pub(super) fn renew(&mut self, cx: &mut Context, mut claims: Box<Claims>) -> Flow {
        let personal = cx.settings.personal_channel(&claims.sub);
        if self.subscriptions.personal().is_none_or(|own| cx.node.hub.name(own) != personal) {
            return Err(refuse(TokenError::Invalid("it renews another user's connection")));
        }
        let mut gained = granted_channels(&mut claims, &personal, cx.settings)?;
        let ttl = self.set_expiry(cx, &claims);
        cx.push(PushBody::Refresh { expires: ttl > 0, ttl });

        for id in self.subscriptions.others() {
            let channel = cx.node.hub.name(id);
            if !gained.remove(&channel) {
                self.subscriptions.leave(cx, id);
                let body = PushBody::Unsubscribe { code: 2000, reason: "server unsubscribe" };
                cx.push(Push { channel, body });
            }
        }
        for channel in gained {
            self.subscriptions.join(cx, &channel);
            cx.push(Push { channel, body: PushBody::Subscribe(SubscribeResult::default()) });
        }
        Ok(())
    }

    /// Returns the seconds left, or zero if the identity never lapses.
    fn set_expiry(&mut self, cx: &Context, claims: &Claims) -> u32 {
        let now = cx.unix_now.as_secs();
        let ttl = claims.expiry().map_or(0, |expiry| expiry.saturating_sub(now).clamp(1, TTL_MAX));
        self.expires = if ttl == 0 { 0 } else { (now + ttl) as u32 };
        ttl as u32
    }
}

/// The one message that a `/notify` client may send.
pub(super) fn read_message(
    message: &[u8],
    settings: &Settings,
    now: u64,
) -> Result<Box<Claims>, Disconnect> {
    #[derive(Deserialize)]
    struct Message {
        token: String,
    }
    let Message { token } = from_json_object(message).map_err(|_| Disconnect::BAD_REQUEST)?;
    check(&Token::parse(token).map_err(refuse)?, settings, now)
}

fn check(token: &Token, settings: &Settings, now: u64) -> Result<Box<Claims>, Disconnect> {
    let claims = settings.verifier.verify(token, now).map_err(refuse)?;
    let mut channels = claims.channels.iter().flatten();
    let fault = if !(1..CHANNEL_BYTES_MAX).contains(&claims.sub.len()) {
        TokenError::Invalid("its sub is empty or too long")
    } else if !claims.channel.is_empty() {
        TokenError::Invalid("it is a subscription token")
    } else if channels.any(|channel| !(1..=CHANNEL_BYTES_MAX).contains(&channel.len())) {
        TokenError::Invalid("one of its channels is empty or too long")
    } else if claims.expiry().is_some_and(|expiry| expiry <= now) {
        TokenError::Expired
    } else {
        return Ok(Box::new(claims));
    };
    Err(refuse(fault))
}

/// The token's channels, apart from the personal one.
fn granted_channels(
    claims: &mut Claims,
    personal: &str,
    settings: &Settings,
) -> Result<BTreeSet<ChannelName>, Disconnect> {
    let channels = claims.channels.take().into_iter().flatten();
    let channels: BTreeSet<_> = channels.filter(|channel| channel != personal).collect();
    if channels.len() >= settings.config.client.channel_limit {
        return Err(Disconnect::CHANNEL_LIMIT);
    }
    if let Some(error) = channels.iter().find_map(|channel| settings.options(channel).err()) {
        throttled!(warn, cause = error.cause, "a token names a channel that cannot exist");
        return Err(Disconnect::INTERNAL);
    }
    Ok(channels)
}

fn refuse(error: TokenError) -> Disconnect {
    throttled!(info, "refused a client: {error}");
    match error {
        TokenError::Invalid(_) => Disconnect::INVALID_TOKEN,
        TokenError::Expired => Disconnect::EXPIRED,
    }
}

/// A year.
const TTL_MAX: u64 = 365 * 24 * 60 * 60;
