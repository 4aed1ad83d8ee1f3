//! The flags that say who the users are, and how they sign in.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jsonwebtoken::Algorithm;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Map, Value};

use crate::accounts::Accounts;
use crate::sign_in::{SignIn, Signer};

#[derive(Args)]
#[command(next_help_heading = "Signing in")]
pub struct SignInArguments {
    /// The HMAC secret that signs the clients' tokens
    #[arg(long, env = "DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", hide_env_values = true)]
    pub secret: Option<String>,
    /// Sign them with the RSA or EC key in this PEM file instead
    #[arg(long, value_name = "FILE")]
    private_key: Option<PathBuf>,
    /// Such as PS256 [default: HS256, or RS256, ES256 or ES384 as the key calls for]
    #[arg(long)]
    algorithm: Option<Algorithm>,
    /// The kid in each token's header, for a gateway that has a JWKS
    #[arg(long, value_name = "ID")]
    key_id: Option<String>,
    /// More claims for each token, such as {"aud":"doorbell"}
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<_, _>>(text))]
    claims: Option<Map<String, Value>>,
    /// Take users from this file. A line is a JWT, or a user's id, a space and any token
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["private_key", "algorithm", "key_id", "claims", "user"])]
    tokens: Option<PathBuf>,
    /// Each user's id, with {number} for its number from 0 [default: new ids for each run]
    #[arg(long, value_name = "TEMPLATE")]
    user: Option<String>,
    /// Sign in by this cookie, such as 'session={token}'. It may hold {token}, {user} and {number}
    #[arg(long, value_name = "TEMPLATE")]
    cookie: Option<String>,
    /// One more header for each client, such as 'Origin: https://mail.example'
    #[arg(long, value_name = "LINE")]
    header: Vec<String>,
}

impl SignInArguments {
    /// `None` if each run is to make up its own.
    pub fn accounts(&self) -> Result<Option<Accounts>> {
        match &self.tokens {
            Some(path) => Accounts::read(path).map(Some),
            None => self.user.as_deref().map(Accounts::numbered).transpose(),
        }
    }

    pub fn sign_in(&self, secret: Option<&str>) -> Result<SignIn> {
        if let Some(cookie) = &self.cookie {
            HeaderValue::try_from(cookie).context("--cookie cannot be sent in a header")?;
            let differs =
                ["{token}", "{user}", "{number}"].iter().any(|part| cookie.contains(part));
            ensure!(differs, "--cookie must hold {{token}}, {{user}} or {{number}}");
        }
        let has_token = self.cookie.as_ref().is_none_or(|cookie| cookie.contains("{token}"));
        let signer = (has_token && self.tokens.is_none()).then(|| self.signer(secret));
        Ok(SignIn {
            signer: signer.transpose()?,
            cookie: self.cookie.clone(),
            headers: self.header.iter().map(|line| header(line)).collect::<Result<_>>()?,
        })
    }

    fn signer(&self, secret: Option<&str>) -> Result<Signer> {
        let mut signer = match &self.private_key {
            Some(path) => Signer::with_private_key(path, self.algorithm)?,
            None => {
                let advice = "clients need --secret, --private-key, --tokens or --cookie";
                Signer::with_secret(secret.context(advice)?, self.algorithm)?
            }
        };
        (signer.key_id, signer.claims) =
            (self.key_id.clone(), self.claims.clone().unwrap_or_default());
        Ok(signer)
    }
}

fn header(line: &str) -> Result<(String, String)> {
    let is_sound = |&(name, value): &(&str, &str)| {
        HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
    };
    let (name, value) =
        line.split_once(':').filter(is_sound).context("--header must be 'Name: value'")?;
    Ok((name.into(), value.trim().into()))
}
