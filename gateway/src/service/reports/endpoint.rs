//! The calls to `reports.endpoint`, signed as the Standard Webhooks specification says.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::{digest, hmac};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use doorbell_cluster::reports::{Batch, Report};
use doorbell_core::json::{is_default, payload};
use doorbell_core::options::{KIB, Options, ReportKind, Secret};
use doorbell_core::{clock, throttled};
use http::{StatusCode, header};
use serde::Serialize;
use serde_json::Value;
use tokio::time::sleep;

use super::Reporter;
use crate::service::outbound;

#[derive(Serialize)]
struct Body<'a> {
    reports: Vec<Line<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    dropped: u64,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Line<'a> {
    id: String,
    kind: ReportKind,
    time: u64,
    time_ms: u64,
    channel: Option<&'a str>,
    user: Option<&'a str>,
    event: Option<String>,
    #[serde(flatten)]
    data: Option<Data<'a>>,
    reason: Option<&'static str>,
}

#[derive(Serialize)]
enum Data<'a> {
    #[serde(rename = "data", with = "payload")]
    Json(&'a Bytes),
    #[serde(rename = "b64data")]
    Base64(String),
}

impl<'a> Data<'a> {
    /// One payload that the backend's parser refuses would hold up all reports. So JSON goes as it
    /// is only if it is shallow, and has no half of a surrogate pair and no number out of range.
    fn of(data: &'a Bytes) -> Self {
        match serde_json::from_slice(data).is_ok_and(|value| depth(&value) <= DEPTH_MAX) {
            true => Self::Json(data),
            false => Self::Base64(payload::to_base64(data)),
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl Reporter {
    /// Sends one batch at a time, oldest first, each until the backend takes it.
    pub(super) async fn keep_sending(&self) {
        let (mut bytes, mut delay) = (BATCH_BYTES, RETRY_MIN);
        loop {
            drop(self.reports.next_batch(0).await);
            let sending = self.sending.read().await;
            // It is made after the wait for an upgrade, and anew for each try.
            let Some(batch) = futures_util::FutureExt::now_or_never(self.reports.next_batch(bytes))
            else {
                continue;
            };
            let result = self.post(&batch, bytes > 0).await;
            if result.as_ref().is_ok_and(|it| it.status().is_success()) {
                self.backend.metrics.reports_sent.inc_by(batch.reports.len() as u64);
                self.reports.confirm(&batch);
                (bytes, delay) = ((2 * bytes).clamp(1, BATCH_BYTES), RETRY_MIN);
                continue;
            }
            drop(sending);
            self.backend.metrics.report_failures.inc();
            let is_too_large =
                result.as_ref().is_ok_and(|it| it.status() == StatusCode::PAYLOAD_TOO_LARGE);
            let error = result.map_or_else(|error| error, |it| outbound::failure(&it));
            let cause = doorbell_cluster::cause_of(&error);
            throttled!(
                warn,
                cause,
                waiting = self.reports.waiting(),
                "cannot send reports; retrying"
            );
            if is_too_large && bytes > 0 {
                // In the end a report goes without its data, so that it does not hold up all others.
                bytes = if batch.reports.len() > 1 { (bytes / 2).max(1) } else { 0 };
                continue;
            }
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = RETRY_MAX.min(2 * delay);
        }
    }

    async fn post(&self, batch: &Batch, has_data: bool) -> Result<http::Response<Vec<u8>>> {
        let options = &self.options.get();
        ensure!(options.reports.is_on(), "reports.endpoint is not set");
        let reports = batch.reports.iter().map(|report| line(report, has_data, options)).collect();
        let body = serde_json::to_vec(&Body { reports, dropped: batch.dropped })?;
        // A batch that is sent again as it was has the same id.
        let hash = digest::digest(&digest::SHA256, &body);
        let (id, time) = (
            format!("msg_{}", BASE64_URL_SAFE_NO_PAD.encode(&hash.as_ref()[..18])),
            clock::unix_seconds(),
        );
        let mut signer = hmac::Context::with_key(&signing_key(&options.reports.key)?);
        [format!("{id}.{time}.").as_bytes(), &body]
            .into_iter()
            .for_each(|part| signer.update(part));
        let request = |client: &reqwest::Client| {
            (client.post(options.reports.endpoint.expose()))
                .header(header::CONTENT_TYPE, "application/json")
                .header("webhook-id", id)
                .header("webhook-timestamp", time)
                .header(
                    "webhook-signature",
                    format!("v1,{}", BASE64_STANDARD.encode(signer.sign())),
                )
                .body(body)
        };
        self.backend.outbound.call(options.reports.timeout, false, request).await
    }
}

/// Reads the value of `reports.key`.
pub fn signing_key(key: &Secret) -> Result<hmac::Key> {
    let text = key.expose().strip_prefix("whsec_").unwrap_or(key.expose());
    let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| bytes.len() >= KEY_BYTES_MIN);
    let bytes = bytes.with_context(|| {
        format!(
            "reports.key must be whsec_ and then at least {KEY_BYTES_MIN} bytes in base64; \
             `echo whsec_$(openssl rand -base64 32)` makes one"
        )
    })?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn line<'a>(report: &'a Report, has_data: bool, options: &Options) -> Line<'a> {
    let &Report { id, kind, ref subject, ref data, reason, time } = report;
    let is_of_event = matches!(kind, ReportKind::Delivered | ReportKind::Undelivered);
    Line {
        // An event may be reported as undelivered and also as delivered. The two reports get
        // different ids, so that a backend that drops repeats keeps both.
        id: format!("{id}{}", if kind == ReportKind::Undelivered { "u" } else { "r" }),
        kind,
        time: time / 1000,
        time_ms: time,
        channel: is_of_event.then_some(subject),
        user: if is_of_event { options.owner(subject) } else { Some(subject) },
        event: is_of_event.then(|| id.to_string()),
        data: (has_data && !data.is_empty()).then(|| Data::of(data)),
        reason,
    }
}

/// With the three levels around it, this is within the 64 that .NET reads by default.
const DEPTH_MAX: usize = 60;
/// The shortest key that the specification allows.
const KEY_BYTES_MIN: usize = 24;
/// Under the 100 kB that Express takes by default.
const BATCH_BYTES: usize = 96 * KIB;
const RETRY_MIN: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(15);
