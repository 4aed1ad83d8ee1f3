//! Signing and checking tokens by hand.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use doorbell_core::clock;
use doorbell_core::options::{Client, Current, Token};
use serde_json::{Value, json};

use crate::app::config::Config;
use crate::app::{Settings, log};
use crate::service::{Backend, Metrics, tokens};

// The flags of `gentoken` and `gensubtoken`.
#[derive(Args)]
pub struct Request {
    /// The user's id [default: nobody's, which is an anonymous user]
    #[arg(short, long)]
    user: Option<String>,
    /// For how many seconds it is valid; -1 is for ever
    #[arg(short, long, default_value_t = 7 * 24 * 3600, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    ttl: i64,
    /// Print the token alone
    #[arg(short, long)]
    quiet: bool,
}

impl Request {
    /// Prints a connection token, or with a `channel` a subscription token.
    pub fn print(&self, client: &Client, channel: Option<&str>) -> Result<()> {
        let (keys, section) = match channel.is_some() && client.subscription_token.enabled {
            true => (&client.subscription_token, "client.subscription_token"),
            false => (&client.token, "client.token"),
        };
        let (user, ttl) = (self.user.as_deref().unwrap_or_default(), u64::try_from(self.ttl).ok());
        let claims = channel.map_or(json!({}), |channel| json!({ "channel": channel }));
        let token = sign(keys, section, user, ttl.map(Duration::from_secs), claims)?;
        if !self.quiet {
            println!("A token for {}:", describe(user, ttl));
        }
        println!("{token}");
        Ok(())
    }
}

pub fn for_connection(
    keys: &Token,
    user: &str,
    ttl: Duration,
    channels: &[String],
) -> Result<String> {
    let claims = if channels.is_empty() { json!({}) } else { json!({ "channels": channels }) };
    sign(keys, "client.token", user, Some(ttl), claims)
}

pub fn check(config: Config, token: String) -> Result<()> {
    // The log says why a key cannot be fetched.
    log::start(&config.log);
    let options = Current::new(Settings::new(config, false)?.service);
    let backend = Backend::new(options, 1, Metrics::new(&mut Default::default()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let claims = runtime.block_on(backend.check_token(token))?;
    let ttl = claims.expiry().map(|at| at.saturating_sub(clock::unix_seconds()));
    ensure!(ttl != Some(0), "the token's expire_at has passed");
    println!("The token is valid for {}.", describe(&claims.user, ttl));
    Ok(())
}

/// `section` is the path of `keys`, for errors.
fn sign(
    keys: &Token,
    section: &str,
    user: &str,
    ttl: Option<Duration>,
    mut claims: Value,
) -> Result<String> {
    ensure!(!keys.hmac_secret_key.is_empty(), "set {section}.hmac_secret_key to sign tokens");
    let now = clock::unix();
    let user_claim = if keys.user_id_claim.is_empty() { "sub" } else { &keys.user_id_claim };
    (claims[user_claim], claims["iat"]) = (user.into(), now.as_secs().into());
    if let Some(ttl) = ttl {
        claims["exp"] = now.saturating_add(ttl).as_secs().into();
    }
    for (claim, value) in [("aud", &keys.audience), ("iss", &keys.issuer)] {
        if !value.is_empty() {
            claims[claim] = value.as_str().into();
        }
    }
    tokens::sign(&keys.hmac_secret_key, &claims)
}

fn describe(user: &str, seconds_left: Option<u64>) -> String {
    let who =
        if user.is_empty() { "an anonymous user".into() } else { format!("the user {user:?}") };
    match seconds_left.map(Duration::from_secs) {
        Some(left) => format!("{who}, with {} left", humantime::format_duration(left)),
        None => format!("{who}, with no expiry"),
    }
}
