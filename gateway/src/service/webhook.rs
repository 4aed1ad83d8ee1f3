//! Questions about a client that the backend answers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use doorbell_core::json::{self, Reader, is_default, nullable, payload};
use doorbell_core::options::{ErrorCode, Proxy};
use doorbell_core::session::{BackendResult, Granted, WebhookCall};
use doorbell_core::{Claims, Content, Disconnect, Error, Fault, Payload, Publication};
use http::{HeaderValue, header};
use serde::{Deserialize, Serialize};

use super::Backend;
use super::outbound::{self, Outbound};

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
#[serde_with::apply(_ => #[serde(default, deserialize_with = "nullable")])]
#[derive(Deserialize)]
struct Rest {
    user: String,
    expired: bool,
    skip_history: bool,
    tags: BTreeMap<String, String>,
    idempotency_key: String,
    version: u64,
    version_epoch: String,
}

impl Backend {
    pub(super) async fn call_webhook(&self, call: WebhookCall) -> BackendResult {
        let (client, user) = (call.client.clone(), call.user.clone().unwrap_or_default());
        let answer = self.count("a webhook", &client, &user, ask(&self.outbound, call).await);
        answer.ok_or_else(Error::internal)?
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
        status => transform(proxy, status).ok_or_else(|| outbound::failure(&response))?.map(Err),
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

    let reader = &Reader::default();
    // The parser's own message could quote the body, which is the backend's private business.
    let undecodable = |part: &'static str| {
        move |error: serde_json::Error| match (reader.failed_member(), error.column()) {
            (Some(member), _) => anyhow!("in the {part}, {member} cannot be decoded"),
            (None, 0) => anyhow!("the {part} cannot be decoded: {error}"),
            (None, column) => anyhow!("the {part} cannot be decoded at column {column}"),
        }
    };
    // A bare `[]` may be some other route's empty list, and must not pass for consent.
    match json::object(body)
        .and_then(|it| reader.read_if_known(it))
        .map_err(undecodable("answer"))?
    {
        Body { disconnect: Some(disconnect), .. } => checked(disconnect).map(Err),
        Body { error: Some(error), .. } => Ok(Err(error.into())),
        Body { result: Some(result), .. } => {
            let (mut claims, rest) =
                read_result(reader, result.get().as_bytes()).map_err(undecodable("result"))?;
            claims.user = rest.user.into();
            claims.decode_base64()?;
            let content = Content {
                publication: Publication {
                    tags: rest.tags,
                    version: rest.version,
                    ..Default::default()
                },

                skip_history: rest.skip_history,
                idempotency_key: rest.idempotency_key,
                version_epoch: rest.version_epoch,
                ..Content::default()
            };
            Ok(Ok(Some(Granted { claims, is_expired: rest.expired, content }.into())))
        }
        _ => Ok(Ok(None)),
    }
}

/// A result is read as two structs. It is understood if it has a member of either.
fn read_result(reader: &Reader, json: &[u8]) -> serde_json::Result<(Claims, Rest)> {
    match reader.read_if_known(json) {
        Ok(rest) => Ok((reader.read(json)?, rest)),
        Err(_) => reader.read(json).and_then(|rest| Ok((reader.read_if_known(json)?, rest))),
    }
}

/// What the operator has made `status` mean, if anything.
fn transform(proxy: &Proxy, status: u16) -> Option<Result<Fault>> {
    let transforms = &proxy.http.status_to_code_transforms;
    let found = transforms.iter().find(|transform| transform.status_code == status)?;
    let (ErrorCode { code, message, temporary }, to) =
        (found.to_error.clone(), &found.to_disconnect);
    Some(match code {
        0 => checked(Disconnect { code: to.code, reason: to.reason.clone() }),
        _ => Ok(Error { code, message, temporary, ..Error::default() }.into()),
    })
}

fn checked(disconnect: Disconnect) -> Result<Fault> {
    let code = disconnect.code;
    anyhow::ensure!(Disconnect::CODES.contains(&code), "{code} is not a disconnect code");
    Ok(disconnect.into())
}
