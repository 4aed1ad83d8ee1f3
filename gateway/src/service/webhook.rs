//! Questions about a client that the backend answers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use doorbell_core::json::{Reader, is_default, nullable, payload};
use doorbell_core::options::Proxy;
use doorbell_core::session::{BackendResult, Granted, WebhookCall};
use doorbell_core::{Claims, Content, Disconnect, Error, Fault, Payload, Publication};
use http::{HeaderValue, header};
use serde::{Deserialize, Serialize};

use super::Backend;
use super::outbound::Outbound;

/// What a webhook is told. Empty fields are left out.
#[derive(Serialize)]
struct Request {
    client: String,
    transport: &'static str,
    protocol: &'static str,
    encoding: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    user: Option<String>,
    #[serde(flatten)]
    texts: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "is_default")]
    channels: Vec<String>,
    #[serde(skip_serializing_if = "is_default", with = "payload")]
    data: Payload,
    #[serde(skip_serializing_if = "is_default", with = "payload")]
    meta: Payload,
}

/// The fields of a result that no token has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rest {
    #[serde(deserialize_with = "nullable")]
    user: String,
    #[serde(deserialize_with = "nullable")]
    expired: bool,
    #[serde(deserialize_with = "nullable")]
    skip_history: bool,
    #[serde(deserialize_with = "nullable")]
    tags: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable")]
    idempotency_key: String,
    version: u64,
    #[serde(deserialize_with = "nullable")]
    version_epoch: String,
}

impl Backend {
    pub(super) async fn call_webhook(&self, call: WebhookCall) -> BackendResult {
        self.note("a webhook", ask(&self.outbound, call).await).ok_or_else(Error::internal)?
    }
}

/// An outer error is a failure to get any answer.
async fn ask(outbound: &Outbound, mut call: WebhookCall) -> Result<BackendResult> {
    let (proxy, is_for_stranger) = (&call.proxy, call.user.is_none());
    let mut headers = call.headers.for_proxy(proxy);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let (encoding, b64data) = match proxy.binary_encoding {
        true => ("binary", payload::to_base64(&std::mem::take(&mut call.data))),
        false => ("json", String::new()),
    };
    let names = ["name", "version", "channel", "method", "b64data"];
    let texts =
        names.into_iter().zip([call.name, call.version, call.channel, call.method, b64data]);
    let body = serde_json::to_vec(&Request {
        client: call.client,
        transport: call.transport,
        protocol: call.encoding,
        encoding,
        user: call.user,
        texts: texts.filter(|(_, text)| !text.is_empty()).collect(),
        channels: call.channels,
        data: call.data,
        meta: if proxy.include_connection_meta { call.meta } else { Payload::new() },
    });
    let body = body.context("the client's data is not JSON, so the proxy needs binary_encoding")?;
    let request =
        |client: &reqwest::Client| client.post(proxy.endpoint.expose()).headers(headers).body(body);
    let response = outbound.call(proxy.timeout, is_for_stranger, request).await?;
    match response.status().as_u16() {
        200 => read_answer(response.body()),
        401 | 403 if call.is_refresh => Ok(Ok(None)),
        status => transform(proxy, status).map(Err),
    }
}

fn read_answer(body: &[u8]) -> Result<BackendResult> {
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
    match reader.read_unless_all_unknown(body).map_err(undecodable)? {
        Body { disconnect: Some(disconnect), .. } => checked(disconnect).map(Err),
        Body { error: Some(error), .. } => Ok(Err(error.into())),
        Body { result: Some(result), .. } => {
            let result = result.get().as_bytes();
            // A result is made of two parts, and one with a member of either is understood.
            let (rest, claims): (Rest, Claims) = match reader.read_unless_all_unknown(result) {
                Ok(rest) => (rest, reader.read(result).map_err(undecodable)?),
                Err(_) => (
                    reader.read(result).map_err(undecodable)?,
                    reader.read_unless_all_unknown(result).map_err(undecodable)?,
                ),
            };
            let Rest { user, expired, skip_history, tags, idempotency_key, version, version_epoch } =
                rest;
            let mut claims = Claims { user: user.into(), ..claims };
            claims.decode_base64()?;
            let publication = Publication { tags, version, ..Publication::default() };
            let content = Content {
                publication,
                is_known_json: false,
                skip_history,
                idempotency_key,
                version_epoch,
            };
            Ok(Ok(Some(Granted { claims, is_expired: expired, content }.into())))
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
