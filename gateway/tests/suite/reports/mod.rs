//! Receipts and reports: on one node, across nodes, through restarts, and about who is online.
//!
//! No test races a timeout. An event that is to be acknowledged has an hour for that, and one that
//! is not goes to the namespace `quick`.

mod lasting;
mod nodes;
mod online;
mod receipts;
mod sending;

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::routing::post;
use bytes::Bytes;
use http::StatusCode;

use crate::engine::call;
use crate::support::*;

pub const KEY: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// A backend that takes reports, or refuses them all while it is down.
pub struct Endpoint {
    url: String,
    state: Arc<Taken>,
    _runtime: tokio::sync::oneshot::Sender<()>,
}

#[derive(Default)]
struct Taken {
    status: AtomicU16,
    reports: Mutex<Vec<Value>>,
    refused: Mutex<Vec<Value>>,
}

impl Endpoint {
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/reports", listener.local_addr().unwrap());
        let state = Arc::new(Taken { status: 204.into(), ..Taken::default() });
        let take = async |State(state): State<Arc<Taken>>, body: Bytes| {
            let (mut body, status) =
                (serde_json::from_slice::<Value>(&body).unwrap(), state.status.load(SeqCst));
            let mut list =
                if status == 204 { &state.reports } else { &state.refused }.lock().unwrap();
            list.append(body["reports"].as_array_mut().unwrap());
            list.extend(
                body.get("dropped").map(|count| json!({"kind": "dropped", "count": count})),
            );
            StatusCode::from_u16(status).unwrap()
        };
        let router = axum::Router::new().route("/reports", post(take)).with_state(state.clone());
        let (_runtime, dropped) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, router).into_future());
                let _ = dropped.await;
            })
        });
        Self { url, state, _runtime }
    }

    /// A gateway's settings for both kinds of report about events, with `more` on top.
    pub fn settings(&self, more: Value) -> Value {
        let mut settings = json!({
            "reports.endpoint": self.url,
            "reports.key": KEY,
            "reports.kinds": ["undelivered", "delivered"],
            "channel.without_namespace": {"ack_timeout": "1h", "history_size": 9, "history_ttl": "1h"},
            "channel.namespaces": [{"name": "quick", "ack_timeout": "300ms"}, {"name": "plain"}],
            "runtime.reactors": 1,
        });
        settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        settings
    }

    fn set_down(&self, is_down: bool) {
        self.state.status.store(if is_down { 503 } else { 204 }, SeqCst);
    }

    fn taken(&self) -> Vec<Value> {
        self.state.reports.lock().unwrap().clone()
    }

    /// Waits until it has refused a report.
    fn wait_for_refusal(&self) -> Value {
        wait_for("a report is refused", || self.state.refused.lock().unwrap().first().cloned())
    }

    /// Waits for the report of an event.
    #[track_caller]
    pub fn report_of(&self, event: &Value) -> Value {
        wait_for(&format!("{event} is reported"), || {
            self.taken().into_iter().find(|it| it["event"] == *event)
        })
    }

    /// Asserts that the reports so far are one for each of `events`, of that kind. One more event
    /// is reported first, so that a report too many has had its time to come.
    #[track_caller]
    pub fn assert_reports(&self, node: &Gateway, events: &[(&Value, &str)]) {
        events.iter().for_each(|(event, kind)| assert_eq!(self.report_of(event)["kind"], *kind));
        self.report_of(&publish(node, "quick:last"));
        let mut taken = self.taken();
        // A call that was refused too late to count, or whose node ended, is made again.
        if !self.state.refused.lock().unwrap().is_empty() {
            taken.sort_by_key(|report| report["id"].to_string());
            taken.dedup_by_key(|report| report["id"].clone());
        }
        let others =
            taken.iter().filter(|it| it["channel"] != "quick:last" && it["event"].is_string());
        assert_eq!(others.count(), events.len(), "{taken:#?}");
    }
}

/// Publishes, and returns the event's id.
#[track_caller]
pub fn publish(node: &Gateway, channel: &str) -> Value {
    let id = call(node, "publish", json!({"channel": channel, "data": {"n": 1}}))["id"].take();
    assert!(id.is_string(), "the result has no id");
    id
}

/// Acknowledges the next event, and returns its id.
#[track_caller]
pub fn acknowledge(client: &mut Client) -> Value {
    let id = client.event_after_resyncs()["id"].take();
    client.send(json!({"ack": [id]}).to_string());
    id
}

/// Posts receipts, and returns the status.
fn post_receipts(node: &Gateway, token: &str, ids: Value) -> u16 {
    let request =
        http().post(node.url("/notify/ack")).bearer_auth(token).json(&json!({"ack": ids}));
    request.send().unwrap().status().as_u16()
}
