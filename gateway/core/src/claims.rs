//! What a token or a webhook grants.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_with::{As, DefaultOnNull, OneOrMany, Same};

use crate::json::{nullable, payload};
use crate::{CHANNEL_BYTES_MAX, ChannelName, Payload, clock};

/// A connection token's claims, a subscription token's, or a webhook's result. They have the same
/// shape, and each use reads the fields that it knows.
#[serde_with::apply(
    CompactString => #[serde(deserialize_with = "nullable")],
    String => #[serde(deserialize_with = "nullable")],
    Payload => #[serde(with = "payload")],
    Option<f64> => #[serde(deserialize_with = "time")],
)]
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Claims {
    #[serde(rename = "sub")]
    pub user: CompactString,
    /// Set only in a subscription token, which must not pass for a connection token.
    pub channel: String,
    pub client: String,
    #[serde(deserialize_with = "nullable")]
    pub channels: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub subs: BTreeMap<String, Claims>,
    #[serde(rename = "override", deserialize_with = "nullable")]
    pub overrides: Overrides,
    #[serde(deserialize_with = "nullable")]
    pub cache_recover: bool,
    pub meta: Payload,
    pub info: Payload,
    pub b64info: String,
    pub data: Payload,
    pub b64data: String,
    /// The site's own name for this device's session.
    pub sid: String,
    /// The `sid` is the value of a cookie, which would sign anyone in.
    #[serde(skip)]
    pub is_sid_secret: bool,
    /// See [`alias`](crate::alias).
    #[serde(skip)]
    pub aliases: Vec<ChannelName>,
    pub iat: Option<f64>,
    pub exp: Option<f64>,
    pub expire_at: Option<f64>,
    pub nbf: Option<f64>,
    #[serde(deserialize_with = "one_or_many")]
    pub aud: Vec<String>,
    pub iss: String,
}

/// Namespace options, changed for one subscription.
#[derive(Clone, Default, Deserialize)]
pub struct Overrides {
    pub presence: Option<Override>,
    pub join_leave: Option<Override>,
    pub force_recovery: Option<Override>,
    pub force_positioning: Option<Override>,
    pub force_push_join_leave: Option<Override>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Override {
    #[serde(default, deserialize_with = "nullable")]
    pub value: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is invalid: {0}")]
    Invalid(&'static str),
    #[error("the token is invalid: its claim {0} has the wrong type")]
    WrongType(Box<str>),
    /// Holds the token's user, who can be trusted because the signature is valid.
    #[error("the token has expired, or is not valid yet")]
    Expired(CompactString),
    /// No verdict on the token: the same one may pass later.
    #[error("the token cannot be checked, since its key cannot be fetched")]
    Unavailable,
}

impl Claims {
    /// Whether the user and the channels are of a length that is allowed.
    pub fn has_valid_names(&self) -> bool {
        let mut channels = self.channels.iter().chain(self.subs.keys());
        self.user.len() < CHANNEL_BYTES_MAX
            && channels.all(|channel| (1..=CHANNEL_BYTES_MAX).contains(&channel.len()))
    }

    /// Replaces `info` and `data` with their base64 twins, here and in `subs`.
    pub fn decode_base64(&mut self) -> Result<(), base64::DecodeError> {
        self.info = payload::or_base64(&self.info, &std::mem::take(&mut self.b64info))?;
        self.data = payload::or_base64(&self.data, &std::mem::take(&mut self.b64data))?;
        self.subs.values_mut().try_for_each(Self::decode_base64)
    }

    /// When the grant ends, in Unix seconds.
    pub fn expiry(&self) -> Option<u64> {
        self.expire_at.or(self.exp).filter(|&at| at != 0.0).map(clock::as_seconds)
    }

    /// Takes the channels of `subs` and `channels`, each with what is granted for it.
    pub fn take_channels(&mut self) -> BTreeMap<String, Claims> {
        let mut granted = std::mem::take(&mut self.subs);
        self.channels.drain(..).for_each(|channel| _ = granted.entry(channel).or_default());
        granted
    }
}

/// A number, which some libraries write as a text of digits.
fn time<'de, D: Deserializer<'de>>(claim: D) -> Result<Option<f64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a number of seconds")]
    enum Time {
        Number(f64),
        Digits(String),
    }
    let seconds = |time| match time {
        Time::Number(number) => Ok(number),
        Time::Digits(text) => text.parse::<u64>().map(|it| it as f64).map_err(Error::custom),
    };
    Option::deserialize(claim)?.map(seconds).transpose()
}

fn one_or_many<'de, D: Deserializer<'de>>(claim: D) -> Result<Vec<String>, D::Error> {
    As::<DefaultOnNull<OneOrMany<Same>>>::deserialize(claim)
}
