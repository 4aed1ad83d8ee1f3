//! The site that Doorbell serves. Its tokens, keys and webhooks say who a client is and what it may do.

use std::sync::Arc;

use doorbell_core::options::Current;
use doorbell_core::session::{CallResult, Progress, TokenKind, Verified};
use doorbell_core::{Claims, Command, Revocations, TokenError, clock, throttled};
use futures_util::FutureExt;

use super::outbound::Outbound;
use super::tokens::{Jwks, KeyRing, Keys, Token, Verifier};
use super::{Metrics, Options};

pub struct Backend {
    pub(super) options: Current<Options>,
    jwks: Jwks,
    pub(super) outbound: Outbound,
    pub(super) metrics: Arc<Metrics>,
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
            Ok((Keys::Unfetched { location, id }, token)) => {
                let backend = self.clone();
                let fetch =
                    async move { backend.jwks.fetch(&backend.outbound, &location, &id).await };
                let then = move |keys| match keys {
                    Ok(keys) => check(options, kind, token, keys, now),
                    Err(error) => done(Err(error)),
                };
                Progress::Await(fetch.map(then).boxed())
            }
        }
    }

    /// The commands that an identity provider's logout token calls for.
    pub async fn read_logout(
        &self,
        text: String,
        revocations: &Revocations,
    ) -> Result<Vec<Command>, TokenError> {
        let (options, token, now) =
            (self.options.get(), Token::parse(text)?, clock::unix_seconds());
        let keys = self.keys_for(&options.connection_tokens, &token).await?;
        options.connection_tokens.verify_logout(&token, &keys, revocations, now)
    }

    /// Checks a connection token as a sign-in does, except that revocations are not looked at.
    pub async fn check_token(&self, text: String) -> Verified {
        let (options, token) = (self.options.get(), Token::parse(text)?);
        let keys = self.keys_for(&options.connection_tokens, &token).await?;
        let claims = options.connection_tokens.verify(&token, &keys, clock::unix_seconds())?;
        check_claims(claims, TokenKind::Connection)
    }

    async fn keys_for(&self, verifier: &Verifier, token: &Token) -> Result<KeyRing, TokenError> {
        match verifier.keys_for(token, &self.jwks)? {
            Keys::Known(keys) => Ok(keys),
            Keys::Unfetched { location, id } => {
                self.jwks.fetch(&self.outbound, &location, &id).await
            }
        }
    }

    /// Counts a call to the site, and logs it if it failed. `what` names it in the log.
    pub(super) fn count<T>(
        &self,
        what: &str,
        client: &str,
        user: &str,
        result: anyhow::Result<T>,
    ) -> Option<T> {
        self.metrics.webhook_calls.inc();
        let failed = |error: &anyhow::Error| {
            self.metrics.webhook_failures.inc();
            throttled!(
                warn,
                user,
                client,
                cause = doorbell_cluster::cause_of(error),
                "{what} failed"
            );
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

fn check(options: Arc<Options>, kind: TokenKind, token: Token, keys: KeyRing, at: u64) -> Progress {
    let is_cheap = token.is_cheap();
    let check = move || {
        done(options.verifier(kind).verify(&token, &keys, at).and_then(|it| check_claims(it, kind)))
    };
    if is_cheap { check() } else { Progress::Compute(Box::new(check)) }
}

/// Checks that a token's claims are fit for its use.
fn check_claims(mut claims: Box<Claims>, kind: TokenKind) -> Verified {
    if claims.channel.is_empty() == (kind == TokenKind::Subscription) {
        Err(TokenError::Invalid("connection and subscription tokens cannot stand for each other"))?;
    }
    if !claims.subs.is_empty() {
        claims.channels.clear();
    }
    let invalid = TokenError::Invalid("its sub is too long, or a channel empty or too long");
    if claims.has_valid_names() { Ok(claims) } else { Err(invalid) }
}

fn done(verified: Verified) -> Progress {
    Progress::Done(CallResult::Token(verified))
}
