//! HTTP calls to the operator's own backends, under one cap for the process.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::StatusCode;
use reqwest::{Client, ClientBuilder, RequestBuilder};
use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

/// A reconnect storm must not become a storm on the backend. Calls beyond the cap wait, and
/// beyond a limit on those they fail at once.
pub struct Outbound {
    client: OnceLock<reqwest::Result<Client>>,
    all: Turns,
    /// A call for a client that has not signed in needs one of these turns as well. They are three
    /// quarters of `all`, so that a flood of new clients leaves turns for those who have signed in.
    strangers: Turns,
    calls_max: usize,
}

pub type Response = http::Response<Vec<u8>>;

struct Turns {
    in_flight: Semaphore,
    admitted: Semaphore,
}

impl Turns {
    fn new(calls_max: usize) -> Self {
        let [in_flight, admitted] = [calls_max, calls_max + WAITING_MAX].map(Semaphore::new);
        Self { in_flight, admitted }
    }

    async fn take(&self) -> Result<[SemaphorePermit<'_>; 2]> {
        let admitted = self.admitted.try_acquire().context("too many calls are waiting")?;
        Ok([admitted, self.in_flight.acquire().await?])
    }
}

impl Outbound {
    pub fn new(calls_max: u32) -> Self {
        let calls_max = calls_max as usize;
        let (all, strangers) = (Turns::new(calls_max), Turns::new(calls_max - calls_max / 4));
        Self { client: OnceLock::new(), all, strangers, calls_max }
    }

    /// Makes one request, with no retry and no redirect, and reads the whole response.
    pub async fn call(
        &self,
        timeout: Duration,
        is_for_stranger: bool,
        request: impl FnOnce(&Client) -> RequestBuilder,
    ) -> Result<Response> {
        self.in_turn(timeout, is_for_stranger, async { fetch(request(self.client()?)).await }).await
    }

    /// Waits for a turn for up to `timeout`, and then gives `call` all of `timeout` again. A call
    /// that was sent with less would load the backend for an answer that nobody stays for.
    pub async fn in_turn<T>(
        &self,
        timeout: Duration,
        is_for_stranger: bool,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let turns = async {
            let share = if is_for_stranger { Some(self.strangers.take().await?) } else { None };
            anyhow::Ok((share, self.all.take().await?))
        };
        let late = || format!("not sent: limits.webhook_calls was reached for {timeout:?}");
        let _turns = tokio::time::timeout(timeout, turns).await.with_context(late)??;
        tokio::time::timeout(timeout, call)
            .await
            .context(format!("no answer within {timeout:?}"))?
    }

    pub fn calls_in_flight(&self) -> usize {
        self.calls_max - self.all.in_flight.available_permits()
    }

    /// Made at the first call, since it loads the system's certificates and many nodes never call.
    pub fn client(&self) -> Result<&Client> {
        let client = self.client.get_or_init(|| builder().http1_only().build());
        client.as_ref().map_err(|it| anyhow!("no HTTP client: {it:?}"))
    }
}

/// What every client of ours starts from.
pub fn builder() -> ClientBuilder {
    Client::builder().user_agent(USER_AGENT).redirect(reqwest::redirect::Policy::none()).no_proxy()
}

/// Sends a request to `url`, and again to where it is redirected by a status that `follows` takes,
/// as long as the scheme, the host and the port stay the same. Returns the last response.
pub async fn fetch_following(
    url: &str,
    follows: impl Fn(StatusCode) -> bool,
    request: impl Fn(Url) -> RequestBuilder,
) -> Result<Response> {
    let mut url = Url::parse(url)?;
    for _ in 0..=REDIRECTS_MAX {
        let response = fetch(request(url.clone())).await?;
        let next = redirect(&response).filter(|next| next.origin() == url.origin());
        let Some(next) = next.filter(|_| follows(response.status())) else { return Ok(response) };
        // The client has taken any password out of the URL that it reports.
        url.set_path(next.path());
        url.set_query(next.query());
    }
    bail!("there are more than {REDIRECTS_MAX} redirects")
}

async fn fetch(request: RequestBuilder) -> Result<Response> {
    // An error's URL may hold a password.
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut whole = Response::new(Vec::new());
    *whole.status_mut() = response.status();
    whole.extensions_mut().insert(response.url().clone());
    *whole.headers_mut() = std::mem::take(response.headers_mut());
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        whole.body_mut().extend_from_slice(&chunk);
        ensure!(whole.body().len() <= BODY_BYTES_MAX, "the body is over {BODY_BYTES_MAX} bytes");
    }
    Ok(whole)
}

/// Where a response redirects to, if it does.
fn redirect<B>(response: &http::Response<B>) -> Option<Url> {
    let location = response.headers().get(http::header::LOCATION)?.to_str().ok()?;
    let asked: &Url = response.extensions().get()?;
    asked.join(location).ok().filter(|_| response.status().is_redirection())
}

/// What to log of a response whose status is not the one that was wanted.
pub fn failure<B>(response: &http::Response<B>) -> anyhow::Error {
    let status = response.status();
    let Some((to, asked)) = redirect(response).zip(response.extensions().get::<Url>()) else {
        return anyhow!("the status is {status}");
    };
    // A query, a parameter such as `;jsessionid=` and the endpoint's own path may each hold a secret.
    let path = to.path().split(';').next().unwrap_or_default();
    let path = match asked.path().trim_end_matches('/') {
        "" => path.into(),
        own => path.replace(own, "/(the same path)"),
    };
    let origin = to.origin().ascii_serialization();
    anyhow!("the status is {status}, and its redirect to {origin}{path:.200} is not followed")
}

/// Firewalls refuse a request that has none. A browser's own is sent instead where it is forwarded.
const USER_AGENT: &str = concat!("Doorbell/", env!("CARGO_PKG_VERSION"));
const WAITING_MAX: usize = 16 * 1024;
const REDIRECTS_MAX: usize = 3;
/// After any decompression.
pub const BODY_BYTES_MAX: usize = 4 << 20;
