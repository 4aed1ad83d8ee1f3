//! HTTP calls to the operator's own backends, under one cap for the process.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, RequestBuilder};
use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

/// A reconnect storm must not become a storm on the backend. Calls beyond the cap wait, and
/// beyond a limit on those they fail at once.
pub struct Outbound {
    client: OnceLock<reqwest::Result<Client>>,
    all: Turns,
    /// A call for a client that has not signed in needs one of these as well.
    strangers: Turns,
    calls_max: usize,
}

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
    ///
    /// It waits for its turn for up to `timeout`, and then has all of `timeout` again. A call that
    /// was sent with less would load the backend for an answer that nobody stays for.
    pub async fn call(
        &self,
        timeout: Duration,
        is_for_stranger: bool,
        request: impl FnOnce(&Client) -> RequestBuilder,
    ) -> Result<http::Response<Vec<u8>>> {
        let turns = async {
            let share = if is_for_stranger { Some(self.strangers.take().await?) } else { None };
            anyhow::Ok((share, self.all.take().await?))
        };
        let late = || format!("not sent: limits.webhook_calls was reached for {timeout:?}");
        let _turns = tokio::time::timeout(timeout, turns).await.with_context(late)??;
        let call = async {
            // An error's URL may hold a password.
            let mut response =
                request(self.client()?).send().await.map_err(reqwest::Error::without_url)?;
            let mut whole = http::Response::new(Vec::new());
            *whole.status_mut() = response.status();
            whole.extensions_mut().insert(response.url().clone());
            *whole.headers_mut() = std::mem::take(response.headers_mut());
            while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
                whole.body_mut().extend_from_slice(&chunk);
                ensure!(
                    whole.body().len() <= BODY_BYTES_MAX,
                    "the body is over {BODY_BYTES_MAX} bytes"
                );
            }
            Ok(whole)
        };
        tokio::time::timeout(timeout, call)
            .await
            .context(format!("no answer within {timeout:?}"))?
    }

    pub fn calls_in_flight(&self) -> usize {
        self.calls_max - self.all.in_flight.available_permits()
    }

    /// Made at the first call, since it loads the system's certificates and many nodes never call.
    fn client(&self) -> Result<&Client> {
        let build = || {
            let builder = Client::builder().user_agent(USER_AGENT);
            builder.redirect(reqwest::redirect::Policy::none()).no_proxy().build()
        };
        self.client.get_or_init(build).as_ref().map_err(|it| anyhow!("no HTTP client: {it:?}"))
    }
}

/// Where a response redirects to, if it does.
pub fn redirect<B>(response: &http::Response<B>) -> Option<Url> {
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
const BODY_BYTES_MAX: usize = 4 << 20;
