//! OpenID Connect: finding a provider's keys, and what its tokens say of sessions.

use anyhow::{Context, Result, ensure};
use doorbell_core::options::Issuer;
use doorbell_core::{
    ChannelName, Claims, Command, Disconnect, Logout, Revocations, TokenError, UserCommand, alias,
    clock,
};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

pub fn check_config(issuers: &[Issuer]) -> Result<()> {
    for (index, issuer @ Issuer { url, audience, .. }) in issuers.iter().enumerate() {
        let is_plain = |url: Url| {
            ["http", "https"].contains(&url.scheme())
                && (url.password(), url.query(), url.fragment()) == (None, None, None)
                && !url.path().ends_with(DISCOVERY_PATH)
        };
        ensure!(
            url.parse().is_ok_and(is_plain),
            "each url must be the provider's own HTTP or HTTPS URL, as in the `iss` of its tokens"
        );
        ensure!(
            !audience.is_empty(),
            "{url} needs an audience, since it signs for other applications too; set it to the \
             `aud` that it gives this one"
        );
        let is_same = |other: &Issuer| is_named(other, url) && other.audience == issuer.audience;
        ensure!(!issuers[..index].iter().any(is_same), "{url} is there twice with one audience");
    }
    Ok(())
}

/// Some providers end their name in a slash, which is easily left out of the configuration.
pub fn is_named(issuer: &Issuer, name: &str) -> bool {
    bare(&issuer.url) == bare(name)
}

pub fn discovery_url(issuer: &str) -> String {
    format!("{}{DISCOVERY_PATH}", bare(issuer))
}

pub fn jwks_url(issuer: &str, discovery_document: &[u8]) -> Result<String> {
    #[derive(Deserialize)]
    struct Document {
        issuer: String,
        jwks_uri: String,
    }
    let found: Document =
        serde_json::from_slice(discovery_document).context("it cannot be read")?;
    ensure!(bare(&found.issuer) == bare(issuer), "it is of the issuer {:?}", found.issuer);
    let is_secure = |url: &str| Url::parse(url).is_ok_and(|url| url.scheme() == "https");
    ensure!(is_secure(&found.jwks_uri) || !is_secure(issuer), "its jwks_uri is not HTTPS");
    Ok(found.jwks_uri)
}

/// What a logout can call the connection of a token with this `sub` and `sid`.
pub fn aliases(issuer: &Issuer, sub: &str, sid: &str) -> Vec<ChannelName> {
    match sid {
        "" => vec![alias_of(issuer, WITHOUT_SESSION, sub)],
        sid => vec![alias_of(issuer, SESSION, sid), alias_of(issuer, WITH_SESSION, sub)],
    }
}

pub fn is_logout_token(payload: &Value) -> bool {
    payload["events"][LOGOUT_EVENT].is_object()
}

/// The commands that carry out a logout token whose signature, audience and times have been checked.
/// The rest of its rules are in OpenID Connect Back-Channel Logout 1.0, section 2.6.
pub fn logout_commands(
    issuer: &Issuer,
    claims: &Claims,
    payload: &Value,
    revocations: &Revocations,
    now: u64,
) -> Result<Vec<Command>, TokenError> {
    let (sub, sid) = (claims.user.as_str(), claims.sid.as_str());
    let is_fresh = |iat| claims.exp.is_some() || clock::as_seconds(iat) + LOGOUT_SECONDS_MAX > now;
    let flaw = match () {
        _ if !is_logout_token(payload) => Some("its events do not name a logout"),
        _ if !payload["nonce"].is_null() => Some("a logout token may have no nonce"),
        _ if !claims.iat.is_some_and(is_fresh) => Some("its iat is missing or old"),
        _ if sub.is_empty() && sid.is_empty() => Some("it has neither sub nor sid"),
        _ => None,
    };
    flaw.map_or(Ok(()), |flaw| Err(TokenError::Invalid(flaw)))?;

    let revoke_until = Some(now + issuer.revoke_for.as_secs().max(1));
    let end = |kind, id, reason: fn() -> Disconnect| {
        let (user, sid) = (alias_of(issuer, kind, id), (kind == SESSION).then(|| sid.to_owned()));
        // A provider may send a logout again after the person has logged in anew. Clients are then
        // only made to sign in again, which the first try's revocation lets the new session do.
        let dated = Claims { user: user.clone(), iat: claims.iat, ..Claims::default() };
        let logout = match revocations.bars(&dated, true, now) {
            true => Logout { reason: Disconnect::expired(), ..Logout::default() },
            false => Logout { reason: reason(), sid, revoke_until, ..Logout::default() },
        };
        Command::User(UserCommand::disconnect(user.into(), logout).into())
    };
    Ok(match (sub, sid) {
        ("", sid) => vec![end(SESSION, sid, Disconnect::forced)],
        (sub, "") => {
            [WITH_SESSION, WITHOUT_SESSION].map(|it| end(it, sub, Disconnect::forced)).into()
        }
        // A token without a `sid` may be of this session or of another. Its client is sent for a new
        // one, which only a session that goes on can get.
        (sub, sid) => {
            vec![
                end(SESSION, sid, Disconnect::forced),
                end(WITHOUT_SESSION, sub, Disconnect::expired),
            ]
        }
    })
}

fn alias_of(issuer: &Issuer, kind: &str, id: &str) -> ChannelName {
    alias::of(&[bare(&issuer.url), kind, id])
}

fn bare(issuer: &str) -> &str {
    issuer.trim_end_matches('/')
}

/// The kinds of alias: one session's connections, and those of a person whose tokens have a `sid`, or
/// have none.
const SESSION: &str = "session";
const WITH_SESSION: &str = "person with sid";
const WITHOUT_SESSION: &str = "person";

const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";
/// How long a logout token lasts if it has no `exp`.
const LOGOUT_SECONDS_MAX: u64 = 600;
