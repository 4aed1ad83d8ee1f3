//! The site's own say in who a client is and what it may do: its tokens, its keys and its webhooks.

use std::sync::Arc;

use doorbell_core::options::Current;
use doorbell_core::session::{CallResult, Progress, TokenKind, Verified};
use doorbell_core::{TokenError, throttled};
use futures_util::FutureExt;

use super::outbound::Outbound;
use super::tokens::{Jwks, KeyRing, Keys, Token, Verifier};
use super::{Metrics, Options};

pub struct Backend {
    options: Current<Options>,
    jwks: Jwks,
    pub(super) outbound: Outbound,
    metrics: Arc<Metrics>,
}

impl Backend {
    pub fn new(options: Current<Options>, calls_max: u32, metrics: Arc<Metrics>) -> Self {
        Self { options, jwks: Jwks::default(), outbound: Outbound::new(calls_max), metrics }
    }

    pub fn calls_in_flight(&self) -> usize {
        self.outbound.calls_in_flight()
    }

    /// Checks a token at once, on a worker, or after fetching its key.
    pub(super) fn verify(self: &Arc<Self>, kind: TokenKind, text: String, now: u64) -> Progress {
        let options = self.options.get();
        let found = Token::parse(text)
            .and_then(|token| Ok((options.verifier(kind).keys_for(&token, &self.jwks)?, token)));
        match found {
            Err(error) => done(Err(error)),
            Ok((Keys::Known(keys), token)) => check(options, kind, token, keys, now),
            Ok((Keys::Unfetched { url, id }, token)) => {
                let backend = self.clone();
                let fetch = async move { backend.jwks.fetch(&backend.outbound, &url, &id).await };
                let then = move |keys| match keys {
                    Ok(keys) => check(options, kind, token, keys, now),
                    Err(error) => done(Err(error)),
                };
                Progress::Await(fetch.map(then).boxed())
            }
        }
    }

    /// Counts a call to the site, and logs it if it failed. `what` names it in the log.
    pub(super) fn note<T>(&self, what: &str, result: anyhow::Result<T>) -> Option<T> {
        self.metrics.webhook_calls.inc();
        let failed = |error: &anyhow::Error| {
            self.metrics.webhook_failures.inc();
            throttled!(warn, cause = ?format!("{error:#}"), "{what} failed");
        };
        result.inspect_err(failed).ok()
    }
}

impl Options {
    fn verifier(&self, kind: TokenKind) -> &Verifier {
        let own = self.subscription_tokens.as_ref().filter(|_| kind == TokenKind::Subscription);
        own.unwrap_or(&self.connection_tokens)
    }
}

fn check(
    options: Arc<Options>,
    kind: TokenKind,
    token: Token,
    keys: KeyRing,
    now: u64,
) -> Progress {
    let is_cheap = token.is_cheap();
    let check = move || {
        done(options.verifier(kind).verify(&token, &keys, now).and_then(|mut claims| {
            if !claims.subs.is_empty() {
                claims.channels.clear();
            }
            Err(TokenError::Invalid(
                match claims.channel.is_empty() == (kind == TokenKind::Subscription) {
                    true => "connection and subscription tokens cannot stand for each other",
                    false if !claims.has_valid_names() => {
                        "its sub is too long, or a channel empty or too long"
                    }
                    false => return Ok(claims),
                },
            ))
        }))
    };
    if is_cheap { check() } else { Progress::Compute(Box::new(check)) }
}

fn done(verified: Verified) -> Progress {
    let logged = verified.inspect_err(|error| throttled!(info, "refused a client: {error}"));
    Progress::Done(CallResult::Token(logged))
}
