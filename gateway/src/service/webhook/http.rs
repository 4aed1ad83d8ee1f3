//! A webhook's call over HTTP, in JSON.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use doorbell_core::json::{self, Reader, is_default, nullable, payload};
use doorbell_core::options::{ErrorCode, StatusTransform};
use doorbell_core::session::{BackendResult, Granted, WebhookCall};
use doorbell_core::{Claims, Content, Disconnect, Error, Fault, Payload, Publication};
use http::{HeaderValue, StatusCode, header};
use reqwest::Client;
use serde::{Deserialize, Serialize};

use crate::service::outbound;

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
    delta: bool,
    version: u64,
    version_epoch: String,
}

pub async fn ask(client: &Client, call: WebhookCall) -> Result<BackendResult> {
    let (proxy, (encoding, data, b64data)) = (&call.proxy, call.encoded_data());
    let mut headers = call.headers.for_proxy(proxy);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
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
        data,
        meta: call.meta,
    });
    let body = body.context("the client's data is not JSON, so the proxy needs binary_encoding")?;
    let body = Payload::from(body);
    let transform = |status: StatusCode| {
        proxy.http.status_to_code_transforms.iter().find(|it| status == it.status_code)
    };
    // The other redirects would turn the POST into a GET.
    let follows =
        |status: StatusCode| matches!(status.as_u16(), 307 | 308) && transform(status).is_none();
    let request = |url| client.post(url).headers(headers.clone()).body(body.clone());
    let response = outbound::fetch_following(proxy.endpoint.expose(), follows, request).await?;
    match response.status().as_u16() {
        200 => read_answer(response.body()),
        401 | 403 if call.kind.is_refresh() => Ok(Ok(None)),
        _ => transform(response.status())
            .map(meaning)
            .ok_or_else(|| outbound::failure(&response))
            .map(Err),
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
        Body { disconnect: Some(disconnect), .. } => Ok(Err(disconnect.into())),
        Body { error: Some(error), .. } => Ok(Err(error.into())),
        Body { result: Some(result), .. } => {
            let (mut claims, rest) =
                read_result(reader, result.get().as_bytes()).map_err(undecodable("result"))?;
            claims.user = rest.user.into();
            let content = Content {
                publication: Publication {
                    tags: rest.tags,
                    version: rest.version,
                    wants_delta: rest.delta,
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

/// What the operator has made a status mean.
fn meaning(StatusTransform { to_error, to_disconnect: to, .. }: &StatusTransform) -> Fault {
    match to_error.clone() {
        ErrorCode { code: 0, .. } => Disconnect { code: to.code, reason: to.reason.clone() }.into(),
        ErrorCode { code, message, temporary } => {
            Error { code, message, temporary, ..Error::default() }.into()
        }
    }
}
