//! Checking a token wherever that costs least: here, on a worker, or after fetching its key.

use super::flow::{CALL_BYTES, Flow, Then};
use super::{Context, Session};
use crate::auth::{Claims, KeyRing, Keys, Token, TokenError, Verifier};
use crate::ops::throttled;
use crate::protocol::{CHANNEL_BYTES_MAX, Disconnect, Error, Fault};
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Connection,
    Subscription,
}

pub type Verified = Result<Box<Claims>, TokenError>;

impl Session {
    pub(super) fn verify(
        &mut self,
        cx: &mut Context,
        text: String,
        kind: Kind,
        then: impl Then<Verified>,
    ) -> Flow {
        let verifier = kind.verifier(cx.settings);
        let found = Token::parse(text)
            .and_then(|token| Ok((verifier.keys_for(&token, &cx.node.jwks)?, token)));
        match found {
            Err(error) => then(self, cx, Err(logged(error))),
            Ok((Keys::Known(keys), token)) => self.check(cx, token, keys, kind, then),
            Ok((Keys::Unfetched { url, id }, token)) => {
                self.charge(cx, CALL_BYTES + token.len() + id.len())?;
                let node = cx.node.clone();
                let fetch = async move { node.jwks.fetch(&node.outbound, &url, &id).await };
                self.after(cx, fetch, move |session, cx, keys| match keys {
                    Ok(keys) => session.check(cx, token, keys, kind, then),
                    Err(error) => then(session, cx, Err(logged(error))),
                })
            }
        }
    }

    fn check(
        &mut self,
        cx: &mut Context,
        token: Token,
        keys: KeyRing,
        kind: Kind,
        then: impl Then<Verified>,
    ) -> Flow {
        // However long a job waits is our delay, and must not expire a token.
        let now = cx.now();
        let (cheap, bytes) = (token.is_cheap(), token.len());
        let check = move |settings: &Settings| {
            let claims = kind.verifier(settings).verify(&token, &keys, now);
            claims.and_then(|claims| kind.check(claims)).map_err(logged)
        };
        if cheap {
            let verified = check(cx.settings);
            return then(self, cx, verified);
        }
        let settings = cx.settings.clone();
        self.compute(cx, bytes, move || check(&settings), then)
    }
}

impl Kind {
    fn verifier(self, settings: &Settings) -> &Verifier {
        settings
            .subscription_verifier
            .as_ref()
            .filter(|_| self == Self::Subscription)
            .unwrap_or(&settings.verifier)
    }

    fn check(self, mut claims: Box<Claims>) -> Verified {
        if !claims.subs.is_empty() {
            claims.channels.clear();
        }
        if claims.channel.is_empty() == (self == Self::Subscription) {
            Err(TokenError::Invalid(
                "connection and subscription tokens cannot stand for each other",
            ))
        } else if !has_sound_names(&claims) {
            Err(TokenError::Invalid("its sub is too long, or a channel empty or too long"))
        } else {
            Ok(claims)
        }
    }
}

pub fn has_sound_names(claims: &Claims) -> bool {
    let mut channels = claims.channels.iter().chain(claims.subs.keys());
    claims.user.len() < CHANNEL_BYTES_MAX
        && channels.all(|channel| (1..=CHANNEL_BYTES_MAX).contains(&channel.len()))
}

/// Where a client may try again with a newer token.
pub fn on_first_use(error: TokenError, invalid: impl Into<Fault>) -> Fault {
    match error {
        TokenError::Invalid(_) => invalid.into(),
        TokenError::Expired => Error::token_expired().into(),
        TokenError::Unavailable => Error::internal().into(),
    }
}

/// Where what was granted before is running out.
pub fn on_renewal(error: TokenError, expired: Disconnect) -> Fault {
    match error {
        TokenError::Invalid(_) => Disconnect::invalid_token().into(),
        TokenError::Expired => expired.into(),
        TokenError::Unavailable => Error::internal().into(),
    }
}

/// For a token that is sound, but not for this client.
pub fn misdirected(cause: &'static str) -> Fault {
    logged(TokenError::Invalid(cause));
    Disconnect::invalid_token().into()
}

fn logged(error: TokenError) -> TokenError {
    throttled!(info, "refused a client: {error}");
    error
}
