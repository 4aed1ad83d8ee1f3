//! Questions about a client that the backend answers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use serde::{Deserialize, Serialize};

use crate::auth::Claims;
use crate::config::Proxy;
use crate::node::Node;
use crate::ops::throttled;
use crate::protocol::{
    Disconnect, Error, Fault, ITEM_BYTES, Payload, Reader, is_default, nullable, payload,
};

/// What a webhook is told. Empty fields are left out.
#[derive(Default, Serialize)]
pub struct Question {
    pub client: String,
    pub transport: &'static str,
    pub protocol: &'static str,
    /// Absent only on connect.
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub channel: String,
    #[serde(skip_serializing_if = "is_default")]
    pub channels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub method: String,
    #[serde(skip_serializing_if = "is_default", with = "payload")]
    pub data: Payload,
    #[serde(skip_serializing_if = "is_default", with = "payload")]
    pub meta: Payload,
    #[serde(skip)]
    pub headers: Headers,
    /// It asks to extend a grant. A failure would extend it for a while, so the statuses that say
    /// "no" must not count as failures.
    #[serde(skip)]
    pub is_refresh: bool,
}

/// The client's headers that some webhook is to be shown.
#[derive(Clone, Default)]
pub struct Headers {
    /// From its HTTP request.
    pub real: Vec<(HeaderName, HeaderValue)>,
    /// From its connect command, since a browser's script cannot set real ones.
    pub emulated: Vec<(HeaderName, HeaderValue)>,
}

/// A webhook's `result`.
#[derive(Default)]
pub struct Answer {
    pub claims: Claims,
    pub rest: Rest,
}

/// The fields of a result that no token has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rest {
    #[serde(deserialize_with = "nullable")]
    user: String,
    #[serde(deserialize_with = "nullable")]
    pub expired: bool,
    #[serde(deserialize_with = "nullable")]
    pub skip_history: bool,
    #[serde(deserialize_with = "nullable")]
    pub tags: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable")]
    pub idempotency_key: String,
    pub version: u64,
    #[serde(deserialize_with = "nullable")]
    pub version_epoch: String,
}

/// The result, if the backend gave one, or the error or disconnect that it gave instead.
pub type Outcome = Result<Option<Box<Answer>>, Fault>;

/// Calls a webhook. An outer error is a failure to get any answer, and has been logged.
pub async fn ask(node: &Node, proxy: &Proxy, question: Question) -> Result<Outcome, Error> {
    let outcome = call(node, proxy, question).await;
    node.metrics.webhook_calls.inc();
    outcome.map_err(|error| {
        node.metrics.webhook_failures.inc();
        throttled!(warn, cause = ?format!("{error:#}"), "a webhook failed");
        Error::internal()
    })
}

async fn call(node: &Node, proxy: &Proxy, mut question: Question) -> Result<Outcome> {
    #[derive(Serialize)]
    struct Body {
        #[serde(flatten)]
        question: Question,
        encoding: &'static str,
        #[serde(skip_serializing_if = "is_default")]
        b64data: String,
    }

    let (is_refresh, is_for_stranger) = (question.is_refresh, question.user.is_none());
    let mut headers = question.headers.for_proxy(proxy);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if !proxy.include_connection_meta {
        question.meta.clear();
    }
    let (encoding, b64data) = match proxy.binary_encoding {
        true => ("binary", payload::to_base64(&std::mem::take(&mut question.data))),
        false => ("json", String::new()),
    };
    let body = serde_json::to_vec(&Body { question, encoding, b64data })
        .context("the client's data is not JSON, so the proxy needs binary_encoding")?;
    let request =
        |client: &reqwest::Client| client.post(proxy.endpoint.expose()).headers(headers).body(body);
    let response = node.outbound.call(proxy.timeout, is_for_stranger, request).await?;
    match response.status().as_u16() {
        200 => read_outcome(response.body()),
        401 | 403 if is_refresh => Ok(Ok(None)),
        status => transform(proxy, status).map(Err),
    }
}

fn read_outcome(body: &[u8]) -> Result<Outcome> {
    #[derive(Deserialize)]
    struct Body<'a> {
        #[serde(borrow)]
        result: Option<&'a serde_json::value::RawValue>,
        error: Option<Error>,
        disconnect: Option<Disconnect>,
    }

    // The parser's own message could quote the body, which is the backend's private business.
    let undecodable = |error: serde_json::Error| match error.column() {
        0 => anyhow::anyhow!("the answer cannot be decoded: {error}"),
        column => anyhow::anyhow!("the answer cannot be decoded at column {column}"),
    };
    let reader = Reader::default();
    match reader.read_familiar(body).map_err(undecodable)? {
        Body { disconnect: Some(disconnect), .. } => checked(disconnect).map(Err),
        Body { error: Some(error), .. } => Ok(Err(error.into())),
        Body { result: Some(result), .. } => {
            let result = result.get().as_bytes();
            // A result is made of two parts, and one with a member of either is understood.
            let (rest, claims): (Rest, Claims) = match reader.read_familiar(result) {
                Ok(rest) => (rest, reader.read(result).map_err(undecodable)?),
                Err(_) => (
                    reader.read(result).map_err(undecodable)?,
                    reader.read_familiar(result).map_err(undecodable)?,
                ),
            };
            let mut claims = Claims { user: rest.user.as_str().into(), ..claims };
            claims.decode_base64()?;
            Ok(Ok(Some(Box::new(Answer { claims, rest }))))
        }
        _ => Ok(Ok(None)),
    }
}

fn transform(proxy: &Proxy, status: u16) -> Result<Fault> {
    let transforms = &proxy.http.status_to_code_transforms;
    let Some(found) = transforms.iter().find(|transform| transform.status_code == status) else {
        bail!("the status is {status}");
    };
    let (error, disconnect) = (found.to_error.clone(), found.to_disconnect.clone());
    match error.code {
        0 => checked(Disconnect { code: disconnect.code, reason: disconnect.reason }),
        code => Ok(Error {
            code,
            message: error.message,
            temporary: error.temporary,
            ..Error::default()
        }
        .into()),
    }
}

fn checked(disconnect: Disconnect) -> Result<Fault> {
    anyhow::ensure!(
        Disconnect::CODES.contains(&disconnect.code),
        "{} is not a disconnect code",
        disconnect.code
    );
    Ok(disconnect.into())
}

impl Headers {
    pub fn is_empty(&self) -> bool {
        self.real.is_empty() && self.emulated.is_empty()
    }

    pub fn footprint(&self) -> usize {
        let all = self.real.iter().chain(&self.emulated);
        all.map(|(name, value)| name.as_str().len() + value.len() + ITEM_BYTES).sum()
    }

    /// Forgets those that none of `proxies` lists.
    pub fn keep_for<'a>(&mut self, proxies: impl Iterator<Item = &'a Proxy>) {
        let proxies: Vec<_> = proxies.collect();
        self.real.retain(|(name, _)| {
            proxies.iter().any(|proxy| lists(&proxy.http_headers, name.as_str()))
        });
        self.emulated.retain(|(name, _)| {
            proxies.iter().any(|proxy| lists(&proxy.emulated_headers, name.as_str()))
        });
    }

    /// Static headers, overridden by emulated ones, overridden by real ones.
    fn for_proxy(&self, proxy: &Proxy) -> HeaderMap {
        let fixed = proxy.http.static_headers.iter();
        let mut headers: HeaderMap =
            fixed.filter_map(|(name, value)| pair(name, value.expose().as_bytes())).collect();
        for (offered, listed) in
            [(&self.emulated, &proxy.emulated_headers), (&self.real, &proxy.http_headers)]
        {
            let allowed = offered.iter().filter(|(name, _)| lists(listed, name.as_str()));
            headers.extend(allowed.cloned().collect::<HeaderMap>());
        }
        headers
    }
}

pub fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

/// A header, unless the text could not be one.
pub fn pair(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    Some((name.try_into().ok()?, value.try_into().ok()?))
}
