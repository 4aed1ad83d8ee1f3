//! JSON Web Tokens (RFC 7519).

mod jwks;
mod keys;
mod oidc;
mod token;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use doorbell_core::options::{self as config, Issuer, Secret};
use doorbell_core::session::Verified;
use doorbell_core::{Claims, Command, Revocations, TokenError, clock};
pub use jwks::{Jwks, Location};
use keys::Key;
pub use keys::KeyRing;
use serde::Serialize;
use serde_json::Value;
use token::MALFORMED;
pub use token::Token;

/// The keys and rules that tokens are checked against.
pub struct Verifier {
    keys: KeyRing,
    config: config::Token,
}

/// Where a token's keys are.
pub enum Keys {
    Known(KeyRing),
    Unfetched { location: Location, id: String },
}

impl Verifier {
    /// `section` is the path of `config`, for errors.
    pub fn new(config: &config::Token, section: &str) -> Result<Self> {
        let mut keys = Vec::new();
        let previous =
            (&config.hmac_previous_secret_key, config.hmac_previous_secret_key_valid_until);
        let secrets = [(&config.hmac_secret_key, 0), previous];
        for (secret, until) in secrets.into_iter().filter(|(secret, _)| !secret.is_empty()) {
            keys.extend(Key::from_secret(
                secret.expose(),
                if until == 0 { u64::MAX } else { until },
            ));
        }
        let public = [
            ("rsa_public_key", &config.rsa_public_key, keys::RSA),
            ("ecdsa_public_key", &config.ecdsa_public_key, keys::ECDSA),
        ];
        for (name, pem, family) in public.into_iter().filter(|(_, pem, _)| !pem.is_empty()) {
            keys.extend(Key::from_pem(pem, family).with_context(|| format!("{section}.{name}"))?);
        }
        for (exact, pattern, name) in [
            (&config.audience, &config.audience_regex, "audience"),
            (&config.issuer, &config.issuer_regex, "issuer"),
        ] {
            let has_both = !exact.is_empty() && pattern.0.is_some();
            ensure!(!has_both, "{section}: set {name} or {name}_regex, not both");
        }
        let endpoint = config.jwks_public_endpoint.expose();
        let is_fit =
            |url: url::Url| url.scheme().starts_with("http") && !url.authority().contains('{');
        ensure!(
            endpoint.is_empty() || endpoint.parse().is_ok_and(is_fit),
            "{section}.jwks_public_endpoint must be an HTTP URL, with any {{{{name}}}} in its path"
        );
        oidc::check_config(&config.issuers).with_context(|| format!("{section}.issuers"))?;
        Ok(Self { keys: keys.into(), config: config.clone() })
    }

    pub fn keys_for(&self, token: &Token, jwks: &Jwks) -> Result<Keys, TokenError> {
        let id = token.key_id.clone();
        let (location, id) = match self.issuer_of(token)? {
            Some(issuer) => (Location::Issuer(issuer.url.clone()), id.unwrap_or_default()),
            None if self.config.jwks_public_endpoint.is_empty() => {
                return Ok(Keys::Known(self.keys.clone()));
            }
            None => {
                let id = id.ok_or(TokenError::Invalid("it has no kid"))?;
                let url = self.jwks_url(token);
                (Location::Url(url.ok_or(TokenError::Invalid("its iss or aud names no JWKS"))?), id)
            }
        };
        Ok(jwks.cached(&location, &id).map_or(Keys::Unfetched { location, id }, Keys::Known))
    }

    /// Verifies a token that is to sign a client in or subscribe it.
    pub fn verify(&self, token: &Token, keys: &[Key], unix_now: u64) -> Verified {
        let issuer = self.issuer_of(token)?;
        let mut claims = self.read(token, issuer, keys, unix_now)?;
        let own_claim = issuer.map(|it| &it.user_id_claim).filter(|name| !name.is_empty());
        let user_claim = own_claim.unwrap_or(&self.config.user_id_claim);
        let is_from_provider = issuer.is_some() || !self.config.jwks_public_endpoint.is_empty();
        let is_read = is_from_provider || !user_claim.is_empty();
        let payload: Value =
            if is_read { token.payload().unwrap_or_default() } else { Value::Null };
        if oidc::is_logout_token(&payload) {
            return Err(TokenError::Invalid("it is a logout token"));
        }
        claims.aliases =
            issuer.map(|it| oidc::aliases(it, &claims.user, &claims.sid)).unwrap_or_default();
        if !user_claim.is_empty() {
            claims.user = match payload.get(user_claim) {
                None => "".into(),
                Some(Value::String(id)) => id.into(),
                // A number too large for 64 bits is rounded, and could be another user's.
                Some(Value::Number(id)) if !id.is_f64() => id.to_string().into(),
                Some(_) => return Err(TokenError::WrongType(user_claim.as_str().into())),
            };
        }
        if let Some(issuer) = issuer {
            // Some providers let anyone claim any address.
            if user_claim == "email"
                && [false.into(), Value::from("false")].contains(&payload["email_verified"])
            {
                return Err(TokenError::Invalid("its email is not verified"));
            }
            if claims.user.is_empty() {
                return Err(TokenError::Invalid(
                    "the claim with the user's id is missing or empty",
                ));
            }
            let names_channels = !(claims.channel.is_empty()
                && claims.channels.is_empty()
                && claims.subs.is_empty());
            if names_channels && !issuer.user_prefix.is_empty() {
                return Err(TokenError::Invalid(
                    "a provider with a user_prefix may grant no channels",
                ));
            }
            claims.user.insert_str(0, &issuer.user_prefix);
        }
        check_times(claims, unix_now)
    }

    /// Verifies a provider's word that a session has ended, and returns the commands that end it here.
    pub fn verify_logout(
        &self,
        token: &Token,
        keys: &[Key],
        revocations: &Revocations,
        unix_now: u64,
    ) -> Result<Vec<Command>, TokenError> {
        let issuer = self.issuer_of(token)?;
        let issuer = issuer.ok_or(TokenError::Invalid("its iss is not in client.token.issuers"))?;
        let claims = check_times(self.read(token, Some(issuer), keys, unix_now)?, unix_now)?;
        oidc::logout_commands(issuer, &claims, &token.payload()?, revocations, unix_now)
    }

    /// Verifies with the configured keys alone.
    pub fn verify_text(&self, text: &str, unix_now: u64) -> Verified {
        self.verify(&Token::parse(text.into())?, &self.keys, unix_now)
    }

    /// The provider that a token says it is from. A shared secret is never a provider's key.
    fn issuer_of(&self, token: &Token) -> Result<Option<&Issuer>, TokenError> {
        let issuers = &self.config.issuers;
        if issuers.is_empty() || token.is_hmac() {
            return Ok(None);
        }
        let claims: Claims = token.payload()?;
        // A provider has an entry for each of its audiences.
        let named = issuers.iter().filter(|it| oidc::is_named(it, &claims.iss));
        Ok(named.max_by_key(|it| claims.aud.contains(&it.audience)))
    }

    /// Checks the signature, and then audience and issuer.
    fn read(
        &self,
        token: &Token,
        issuer: Option<&Issuer>,
        keys: &[Key],
        unix_now: u64,
    ) -> Verified {
        let (signed, signature) = token.text.rsplit_once('.').ok_or(MALFORMED)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|_| MALFORMED)?;
        let usable = |key: &&Key| key.algorithm == token.algorithm && unix_now < key.valid_until;
        if !keys.iter().filter(usable).any(|key| key.verifies(signed.as_bytes(), &signature)) {
            return Err(TokenError::Invalid("no configured key made its signature"));
        }

        let mut claims: Box<Claims> = token.payload()?;
        let not_base64 = TokenError::Invalid("its b64info or b64data is not base64");
        claims.decode_base64().map_err(|_| not_base64)?;
        if let Some(issuer) = issuer {
            return if claims.aud.contains(&issuer.audience) {
                Ok(claims)
            } else {
                Err(OTHER_AUDIENCE)
            };
        }
        let config = &self.config;
        let fits = |given: &[String], exact: &String, pattern: &config::Pattern| match &pattern.0 {
            Some(regex) => given.iter().any(|given| regex.is_match(given)),
            None => exact.is_empty() || given.contains(exact),
        };
        // A provider signs for many applications with the same keys (RFC 7519, section 4.1.3).
        let is_from_provider = !config.jwks_public_endpoint.is_empty();
        if is_from_provider && !config.has_audience() && !claims.aud.is_empty() {
            return Err(TokenError::Invalid("it names an audience, and no audience is configured"));
        }
        if !fits(claims.aud.as_slice(), &config.audience, &config.audience_regex) {
            return Err(OTHER_AUDIENCE);
        }
        if !fits(std::slice::from_ref(&claims.iss), &config.issuer, &config.issuer_regex) {
            return Err(TokenError::Invalid("it is from another issuer"));
        }
        Ok(claims)
    }

    /// Fills each `{{name}}` from the group of that name in the issuer's or audience's pattern.
    fn jwks_url(&self, token: &Token) -> Option<String> {
        let mut url = self.config.jwks_public_endpoint.expose().to_owned();
        if !url.contains("{{") {
            return Some(url);
        }
        let claims: Claims = token.payload().ok()?;
        for (pattern, given) in [
            (&self.config.issuer_regex, std::slice::from_ref(&claims.iss)),
            (&self.config.audience_regex, claims.aud.as_slice()),
        ] {
            let Some(regex) = &pattern.0 else { continue };
            let groups = given.iter().find_map(|given| regex.captures(given))?;
            for name in regex.capture_names().flatten() {
                // Nothing is verified yet, so the text must not be able to leave its path segment.
                let value = groups.name(name).map_or("", |group| group.as_str());
                if doorbell_core::is_name(value, "-_") {
                    url = url.replace(&format!("{{{{{name}}}}}"), value);
                }
            }
        }
        Some(url).filter(|url| !url.contains("{{"))
    }
}

/// Makes an HS256 token.
pub fn sign(secret: &Secret, claims: &impl Serialize) -> Result<String> {
    let key = jsonwebtoken::EncodingKey::from_secret(secret.expose().as_bytes())?;
    Ok(jsonwebtoken::encode(&jsonwebtoken::Header::default(), claims, &key)?)
}

/// There is no leeway.
fn check_times(claims: Box<Claims>, unix_now: u64) -> Verified {
    if claims.exp.is_some_and(|exp| clock::as_seconds(exp.ceil()) <= unix_now)
        || claims.nbf.is_some_and(|nbf| clock::as_seconds(nbf) > unix_now)
    {
        return Err(TokenError::Expired(claims.user));
    }
    Ok(claims)
}

const OTHER_AUDIENCE: TokenError = TokenError::Invalid("it is for another audience");

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_are_judged_with_no_leeway_and_an_old_secret_only_for_its_time() {
        let config = config::Token {
            hmac_secret_key: "new".into(),
            hmac_previous_secret_key: "old".into(),
            hmac_previous_secret_key_valid_until: 101,
            audience: "mail".into(),
            ..Default::default()
        };
        let verifier = Verifier::new(&config, "client.token").unwrap();
        let outcome = |secret: &str, claims, now| match verifier
            .verify_text(&sign(&secret.into(), &claims).unwrap(), now)
        {
            Ok(_) => "valid",
            Err(TokenError::Unavailable) => "unchecked",
            Err(TokenError::Expired(_)) => "expired",
            Err(TokenError::Invalid(_) | TokenError::WrongType(_)) => "invalid",
        };
        assert_eq!(outcome("new", json!({"aud": ["x", "mail"], "exp": 101}), 100), "valid");
        assert_eq!(outcome("new", json!({"aud": "mail", "exp": 100}), 100), "expired");
        assert_eq!(outcome("new", json!({"aud": "mail", "nbf": 101}), 100), "expired");
        assert_eq!(outcome("new", json!({"exp": 1}), 100), "invalid");
        assert_eq!(outcome("new", json!({"aud": "mail", "sub": 7}), 100), "invalid");
        assert_eq!(outcome("old", json!({"aud": "mail"}), 100), "valid");
        assert_eq!(outcome("old", json!({"aud": "mail"}), 101), "invalid");
    }
}
