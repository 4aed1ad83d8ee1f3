//! `/ingest/NAME`: events in the words of a system that has never heard of Doorbell.

mod mapping;
mod options;
mod resyncs;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use axum::Router;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use doorbell_core::options::Options;
use doorbell_core::{Command, is_name, shortened, throttled};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use mapping::Mapping;
pub use options::Ingest;
use resyncs::PendingResyncs;
use tokio::time::timeout;

use super::Ingress;
use super::api::ROOM_WAIT_MAX;
use super::options::is_key;

#[derive(Clone)]
struct Routes {
    ingress: Ingress,
    resyncs: Arc<PendingResyncs>,
}

/// A status, and the cause in words.
type Refusal = (StatusCode, String);

pub fn routes(ingress: Ingress) -> Router {
    let state = Routes { ingress, resyncs: Arc::default() };
    let Routes { ingress, resyncs } = state.clone();
    tokio::spawn(async move { resyncs.keep_sending(&ingress.executor).await });
    Router::new()
        .route("/ingest/{name}", post(receive).put(receive))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .with_state(state)
}

/// Fails on an entry that could take no event.
pub fn check(entries: &[Ingest], options: &Options) -> Result<()> {
    let mut names = HashSet::new();
    for entry in entries {
        let name = &entry.name;
        let is_valid = is_name(name, "-_") && names.insert(name);
        ensure!(
            is_valid,
            "ingest: the name {name:?} must be unique, and of letters, digits, '-' and '_'"
        );
        Mapping::new(entry, options).with_context(|| format!("ingest {name:?}"))?;
    }
    Ok(())
}

async fn receive(
    State(state): State<Routes>,
    Path(name): Path<String>,
    head: Parts,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    // A task of its own, so that a sender who stops waiting does not cancel its event.
    let work = tokio::spawn(async move {
        let taken = async {
            let body = body.map_err(unread)?;
            match state.ingress.executor.gate.enter(&head, &body).await {
                Ok(_inside) => state.take(&name, &head.headers, &body).await.map(|()| None),
                Err(answer) => Ok(Some(answer)),
            }
        };
        taken.await.map(Option::unwrap_or_default).map_err(|(status, cause)| {
            state.ingress.metrics.ingest_refused.inc();
            let (name, cause) = (shortened(&name), shortened(&cause));
            throttled!(warn, name, status = status.as_u16(), cause, "refused an ingest");
            (status, format!("{cause}\n"))
        })
    });
    let mut response = work.await.expect("nothing cancels it").into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        // Some senders show a password only when challenged.
        let challenge = HeaderValue::from_static("Basic realm=\"ingest\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

impl Routes {
    /// Publishes all that is sound, and reports the first thing that is not.
    async fn take(&self, name: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), Refusal> {
        let (executor, entries) = (&self.ingress.executor, &self.ingress.options.get().ingest);
        let (options, entry) = (executor.options.get(), entries.iter().find(|it| it.name == name));
        let entry = entry.ok_or((StatusCode::NOT_FOUND, "no such entry in ingest".into()))?;
        if !shows_key(entry, headers, body) {
            let cause =
                "the key is wrong or missing: send it by Basic or Bearer, or sign the body with it";
            return Err((StatusCode::UNAUTHORIZED, cause.into()));
        }
        let mapping = Mapping::new(entry, &options).expect("it was checked with the configuration");
        let events = mapping.apply(body, &options).map_err(|it| (StatusCode::BAD_REQUEST, it))?;
        let cause = events.iter().find_map(|event| event.as_ref().err().cloned());
        let mut refusal = cause.map(|cause| (StatusCode::BAD_REQUEST, cause));
        let requests: Vec<_> = events.into_iter().flatten().collect();

        let channels: Vec<_> = requests.iter().map(|(channel, _)| channel.clone()).collect();
        if timeout(ROOM_WAIT_MAX, executor.wait_for_room()).await.is_err() {
            channels.into_iter().for_each(|channel| self.resyncs.add(channel, executor));
            let cause = "delivery is behind; the clients will be told to resync";
            return Err((StatusCode::TOO_MANY_REQUESTS, cause.into()));
        }
        let commands = requests.into_iter().map(|(name, it)| Command::Publish(name, it.into()));
        let results = executor.execute(commands.collect()).await;
        for (channel, result) in channels.into_iter().zip(results) {
            let Err(error) = result else { continue };
            self.resyncs.add(channel, executor);
            match error.is_internal() {
                true => refusal = Some((StatusCode::SERVICE_UNAVAILABLE, error.cause)),
                false => _ = refusal.get_or_insert((StatusCode::BAD_REQUEST, error.cause)),
            }
        }
        refusal.map_or(Ok(()), Err)
    }
}

fn unread(rejection: BytesRejection) -> Refusal {
    match rejection.status() {
        it @ StatusCode::PAYLOAD_TOO_LARGE => {
            (it, format!("the body is over {BODY_BYTES_MAX} bytes"))
        }
        status => (status, rejection.body_text()),
    }
}

fn shows_key(entry: &Ingest, headers: &HeaderMap, body: &[u8]) -> bool {
    let key = || hmac::Key::new(hmac::HMAC_SHA256, entry.key.expose().as_bytes());
    let given = || {
        let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(value.trim().as_bytes().to_vec());
        }
        // Any user name will do.
        let is_basic = scheme.eq_ignore_ascii_case("basic");
        let pair = BASE64_STANDARD.decode(value.trim()).ok().filter(|_| is_basic)?;
        pair.splitn(2, |&byte| byte == b':').nth(1).map(<[u8]>::to_vec)
    };
    let signature =
        headers.get(&entry.signature_header).and_then(|value| BASE64_STANDARD.decode(value).ok());
    given().is_some_and(|given| is_key(&entry.key, &given))
        || signature.is_some_and(|signature| hmac::verify(&key(), body, &signature).is_ok())
}

/// Whether a request's head alone shows the key of the entry that it is for.
pub fn is_known_sender(uri: &http::Uri, headers: &HeaderMap, entries: &[Ingest]) -> bool {
    let name = uri.path().strip_prefix("/ingest/");
    entries.iter().any(|entry| name == Some(&entry.name) && shows_key(entry, headers, &[]))
}

const BODY_BYTES_MAX: usize = 1 << 20;
