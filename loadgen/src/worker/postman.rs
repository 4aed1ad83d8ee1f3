//! Posts the receipts of clients whose connection goes only one way.

use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use serde_json::json;
use tokio::sync::mpsc;

use super::dial::Destination;
use super::greeter::Credentials;
use crate::clock::Moment;
use crate::protocol::as_http;
use crate::tally::Causes;
use crate::tls::Trust;

/// It has a thread of its own, and a few connections that all the worker's clients share.
pub struct Postman {
    client: reqwest::Client,
    queue: mpsc::Sender<(Moment, RequestBuilder)>,
    /// Posts that failed, and how many were late or left out because this could not keep up.
    faults: Arc<Mutex<(Causes, u64)>>,
}

impl Postman {
    pub fn start(trust: &Trust) -> Result<Self> {
        let client = trust.http_client()?.timeout(POST_TIMEOUT).build()?;
        let (queue, mut waiting) = mpsc::channel(QUEUED_MAX);
        let postman = Self { client, queue, faults: Arc::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let faults = postman.faults.clone();
        thread::spawn(move || {
            let post = async |(due, request): (Moment, RequestBuilder)| {
                faults.lock().1 += u64::from(due.elapsed() > WAIT_MAX);
                if let Err(error) = request.send().await.and_then(|it| it.error_for_status()) {
                    faults.lock().0.add(error.without_url().to_string(), 1);
                }
            };
            let requests = stream::poll_fn(|context| waiting.poll_recv(context));
            runtime.block_on(requests.for_each_concurrent(POSTS_MAX, post));
        });
        Ok(postman)
    }

    pub fn post(&self, destination: &Destination, credentials: Credentials, event: String) {
        let mut url = as_http(&destination.url).expect("the URL was checked with the flags");
        url.set_path(&format!("{}/ack", url.path().trim_end_matches('/')));
        url.set_query(None);
        let mut request = self.client.post(url).json(&json!({"ack": [event]}));
        if !credentials.token.is_empty() {
            request = request.bearer_auth(credentials.token);
        }
        let add = |request: RequestBuilder, (name, value)| request.header(name, value);
        let request = credentials.headers.into_iter().fold(request, add);
        if self.queue.try_send((Moment::now(), request)).is_err() {
            self.faults.lock().1 += 1;
        }
    }

    pub fn take_faults(&self) -> (Causes, u64) {
        mem::take(&mut self.faults.lock())
    }
}

/// Each takes a descriptor, which a worker keeps in reserve.
pub const POSTS_MAX: usize = 64;
const QUEUED_MAX: usize = 100_000;
const WAIT_MAX: Duration = Duration::from_millis(500);
const POST_TIMEOUT: Duration = Duration::from_secs(10);
