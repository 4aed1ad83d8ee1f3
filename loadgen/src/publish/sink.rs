//! The ways to hand events to a gateway.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use async_nats::ConnectOptions;
use percent_encoding::percent_decode_str;
use redis::aio::MultiplexedConnection;
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use url::{Position, Url};

use crate::plan::{Plan, Route};

/// One publisher's connection.
pub enum Sink {
    /// `urls` are of the gateways that can take its calls. It moves on when one fails.
    Api {
        client: reqwest::Client,
        urls: Vec<Url>,
        moves: AtomicUsize,
        is_batch: bool,
    },
    Nats {
        client: async_nats::Client,
        subject: async_nats::Subject,
    },
    Redis {
        connection: MultiplexedConnection,
        subject: String,
    },
}

pub enum Answer {
    Taken,
    /// The gateway is behind and took none of the events.
    Busy,
    /// The call failed in a way that may pass, and the events may have been taken.
    Unsure(Error),
}

impl Sink {
    pub async fn open(plan: &Plan, gateway: usize, client: &reqwest::Client) -> Result<Self> {
        let Route::Bus { url, subject } = &plan.route else {
            let is_batch = plan.batch.is_some();
            let may_move = plan.conduct.comes_back && plan.route.reaches_all();
            // Calling another gateway than the user's shows whether they really pass events on.
            let first = gateway + usize::from(plan.route.reaches_all());
            let gateways = plan.gateways.iter().cycle().skip(first);
            let path = if is_batch { "api/batch" } else { "api/publish" };
            let urls = gateways.take(if may_move { plan.gateways.len() } else { 1 });
            let urls = urls.map(|gateway| gateway.endpoint(path)).collect();
            return Ok(Self::Api { client: client.clone(), urls, moves: 0.into(), is_batch });
        };
        match url.scheme() {
            "nats" => {
                let address = &url[Position::BeforeHost..Position::AfterPort];
                let client = nats_options(url).connect(address).await;
                let client = client.context("NATS (check --bus)")?;
                Ok(Self::Nats { client, subject: subject.as_str().into() })
            }
            "redis" => {
                let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
                let client = redis::Client::open(url.as_str())?;
                let connection = client.get_multiplexed_async_connection_with_config(&config).await;
                let connection = connection.context("Redis (check --bus)")?;
                // A gateway keeps Redis's databases apart by the channel's name.
                let subject = match client.get_connection_info().redis_settings().db() {
                    0 => subject.clone(),
                    db => format!("{subject}@{db}"),
                };
                Ok(Self::Redis { connection, subject })
            }
            _ => bail!("--bus must start with nats:// or redis://"),
        }
    }

    /// How many waiting calls may be sent as one. A broker's connection keeps them in order.
    pub fn pipeline_depth(&self) -> usize {
        match self {
            Self::Api { .. } => 1,
            Self::Nats { .. } | Self::Redis { .. } => 256,
        }
    }

    pub async fn send(&self, requests: Vec<Vec<u8>>) -> Result<Answer> {
        match self {
            Self::Api { client, urls, moves, is_batch } => {
                let body = if *is_batch { batch(&requests) } else { requests.concat() };
                let before = moves.load(Relaxed);
                let patience =
                    if urls.len() > 1 { CALL_TIMEOUT_WITH_A_CHOICE } else { CALL_TIMEOUT };
                let answer = post(client, &urls[before % urls.len()], body, patience).await?;
                if let Answer::Unsure(_) = answer {
                    // All the calls that were under way there fail together.
                    moves.fetch_max(before + 1, Relaxed);
                }
                return Ok(answer);
            }
            Self::Nats { client, subject } => {
                for request in requests {
                    client.publish(subject.clone(), request.into()).await?;
                }
                client.flush().await?;
            }
            Self::Redis { connection, subject } => {
                let mut pipeline = redis::pipe();
                for request in requests {
                    pipeline.publish(subject, request);
                }
                let listeners: Vec<u64> = pipeline.query_async(&mut connection.clone()).await?;
                ensure!(!listeners.contains(&0), "no gateway listens on Redis (check --subject)");
            }
        }
        Ok(Answer::Taken)
    }
}

/// Takes the credentials from the URL as a gateway does: a user and password, or a lone token.
fn nats_options(url: &Url) -> ConnectOptions {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    match (url.username(), url.password()) {
        ("", None) => ConnectOptions::new(),
        (token, None) => ConnectOptions::with_token(decode(token)),
        (user, Some(password)) => {
            ConnectOptions::with_user_and_password(decode(user), decode(password))
        }
    }
}

pub fn batch(requests: &[Vec<u8>]) -> Vec<u8> {
    let commands = requests.join(&br#"},{"publish":"#[..]);
    [br#"{"commands":[{"publish":"#, &commands[..], b"}]}"].concat()
}

async fn post(
    client: &reqwest::Client,
    url: &Url,
    body: Vec<u8>,
    patience: Duration,
) -> Result<Answer> {
    let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json");
    let call = async {
        let response = request.timeout(patience).body(body).send().await?;
        anyhow::Ok((response.status(), response.bytes().await?))
    };
    let (status, body) = match call.await {
        Ok(answer) => answer,
        Err(error) => return Ok(Answer::Unsure(error)),
    };
    match status {
        StatusCode::OK => {}
        StatusCode::TOO_MANY_REQUESTS => return Ok(Answer::Busy),
        StatusCode::UNAUTHORIZED => bail!("the API answered {status} (check --api-key)"),
        StatusCode::NOT_FOUND => bail!("the API answered {status} (check --api)"),
        _ if status.is_server_error() => {
            return Ok(Answer::Unsure(anyhow!("the API answered {status}")));
        }
        _ => bail!("the API answered {status}"),
    }
    let reply: Reply = serde_json::from_slice(&body).context("not the API (check --api)")?;
    match reply.error.or_else(|| reply.replies.into_iter().find_map(|reply| reply.error)) {
        Some(Refusal { code: INTERNAL_ERROR, message }) => Ok(Answer::Unsure(anyhow!(
            "the API answered error {INTERNAL_ERROR} {message:?} (check the gateway's broker and log)"
        ))),
        Some(Refusal { code, message }) => bail!("the API answered error {code} {message:?}"),
        None => Ok(Answer::Taken),
    }
}

#[derive(Deserialize)]
struct Reply {
    error: Option<Refusal>,
    #[serde(default)]
    replies: Vec<Reply>,
}

#[derive(Deserialize)]
struct Refusal {
    code: u32,
    message: String,
}

const CALL_TIMEOUT_WITH_A_CHOICE: Duration = Duration::from_secs(5);
const INTERNAL_ERROR: u32 = 100;
/// Generous, because a stall should show as latency and not as a failure.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
