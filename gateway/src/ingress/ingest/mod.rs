//! `/ingest/NAME`: events in the words of a system that has never heard of Doorbell.

mod keys;
mod options;
mod presets;
mod resyncs;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use doorbell_core::options::{KIB, MIB, Options};
use doorbell_core::{Command, is_name, shortened, throttled};
use doorbell_wire::options::Caller;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, header};
pub use keys::recognize;
pub use options::Ingest;
use resyncs::PendingResyncs;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Ingress;
use super::calls::{ROOM_WAIT_MAX, Rejection};

use super::mapping::{Event, Mapped, Mapping};

/// An item of `ingest` that has been checked.
pub struct Entry {
    config: Ingest,
    mapping: Mapping,
}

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
    Router::new().route("/ingest/{name}", post(receive).put(receive)).with_state(state)
}

/// Fails on an entry that could take no event.
pub fn entries(configs: Vec<Ingest>, options: &Options) -> Result<Vec<Arc<Entry>>> {
    let mut names = HashSet::new();
    let entry = |config: Ingest| {
        let name = config.name.clone();
        let is_valid = is_name(&name, "-_") && names.insert(name.clone());
        ensure!(
            is_valid,
            "ingest: the name {name:?} must be unique, and of letters, digits, '-' and '_'"
        );
        Entry::new(config, options).map(Arc::new).with_context(|| format!("ingest {name:?}"))
    };
    configs.into_iter().map(entry).collect()
}

impl Entry {
    fn new(config: Ingest, options: &Options) -> Result<Self> {
        ensure!(!config.key.is_empty(), "it needs a key");
        ensure!(config.key.iter().all(|key| !key.is_empty()), "one of its keys is empty");
        let mut mapping = Mapping::new(config.rules_with_preset(options))?;
        // A preset's key is used where an event has its fields.
        mapping.needs_idempotency_key = !config.rules.idempotency_key.is_empty();
        Ok(Self { config, mapping })
    }
}

async fn receive(
    State(state): State<Routes>,
    Path(name): Path<String>,
    head: Parts,
    body: Body,
) -> Response {
    // A task of its own, so that a sender who stops waiting does not cancel its event.
    let work = tokio::spawn(async move {
        state.take(&name, &head, body).await.map_err(|(status, cause)| {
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
    async fn take(&self, name: &str, head: &Parts, body: Body) -> Result<Response, Refusal> {
        let (ingress, entries) = (&self.ingress, &self.ingress.options.get().ingest);
        let entry = entries.iter().find(|it| it.config.name == name).cloned();
        let entry = entry.ok_or((StatusCode::NOT_FOUND, "no such entry in ingest".into()))?;
        let options = ingress.executor.options.get();
        if entry.config.caller(&head.headers) == Caller::Stranger {
            return Err(wrong_key());
        }
        let limit = if entry.config.takes_lists() { usize::MAX } else { ONE_EVENT_BYTES_MAX };
        let limit = limit.min(options.limits.request_body_size);
        let (body, _charge) = ingress.read_body(body, limit).await.map_err(|it| match it {
            Rejection::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes"))
            }
            other => other.status_and_cause(),
        })?;
        let _inside = match ingress.executor.gate.enter(head, &body).await {
            Ok(inside) => inside,
            Err(answer) => return Ok(answer),
        };
        // A backlog of thousands of events would hold up all else on the control plane.
        let (is_small, headers) = (body.len() <= SMALL_BODY_BYTES_MAX, head.headers.clone());
        let read = move || read_events(&entry, &headers, &body, &options);
        let events =
            if is_small { read() } else { spawn_blocking(read).await.expect("it returns") };
        self.publish(events?).await.map(IntoResponse::into_response)
    }

    /// Publishes all that is sound, and reports the first thing that is not.
    async fn publish(&self, events: Vec<Mapped<Event>>) -> Result<(), Refusal> {
        let executor = &self.ingress.executor;
        let cause = events.iter().find_map(|event| event.as_ref().err().cloned());
        let mut refusal = cause.map(|cause| (StatusCode::BAD_REQUEST, cause));
        let requests: Vec<_> = events.into_iter().flatten().collect();

        let channels: Vec<_> = requests.iter().map(|(channel, _)| channel.clone()).collect();
        let charge = self.ingress.charge(0, requests.len());
        if charge.is_err() || timeout(ROOM_WAIT_MAX, executor.wait_for_room()).await.is_err() {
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

fn read_events(
    Entry { config, mapping }: &Entry,
    headers: &HeaderMap,
    body: &Bytes,
    options: &Options,
) -> Result<Vec<Mapped<Event>>, Refusal> {
    if config.caller(headers) != Caller::Backend && !config.has_signed(headers, body) {
        return Err(wrong_key());
    }
    mapping.apply(body, options).map_err(|cause| (StatusCode::BAD_REQUEST, cause))
}

fn wrong_key() -> Refusal {
    let cause = "the key is wrong or missing: send it by Basic or Bearer, or sign the body with it";
    (StatusCode::UNAUTHORIZED, cause.into())
}

const ONE_EVENT_BYTES_MAX: usize = MIB;
const SMALL_BODY_BYTES_MAX: usize = 64 * KIB;
