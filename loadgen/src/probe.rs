//! One client and one event. The client is tungstenite, which shares no code with the gateway.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jsonwebtoken::get_current_timestamp;
use rustls::{ClientConnection, StreamOwned};
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tungstenite::{Message, WebSocket};
use url::Url;

use crate::clock::Moment;
use crate::event::{Names, Stamp};
use crate::plan::{Gateway, Plan, resolve};
use crate::publish::{Answer, Sink};
use crate::tls::{self, Trust};
use crate::token::{self, Claims};

pub struct RoundTrip {
    /// From dialling to the `connect` push.
    pub connect: Duration,
    /// From publishing to arrival.
    pub event: Duration,
    /// The interval that the `connect` push names.
    pub heartbeat: Option<Duration>,
}

pub async fn round_trip(plan: &Plan, gateway: &Gateway, limit: Duration) -> Result<RoundTrip> {
    let mut awaited = "no connect push (check --url)";
    let trip = timeout(limit, attempt(plan, gateway, &mut awaited)).await;
    trip.ok().with_context(|| format!("after {limit:?}, {awaited}"))?
}

/// Keeps `awaited` up to date with what to say if time runs out.
async fn attempt(plan: &Plan, gateway: &Gateway, awaited: &mut &str) -> Result<RoundTrip> {
    let (names, client) = (Names::new(plan.namespace.as_deref()), plan.http_client()?);
    let exp = get_current_timestamp() + TOKEN_SECONDS;
    let token = Claims { sub: names.user(0), exp, channels: &[] }.sign(&plan.secret)?;
    let mut url = gateway.url.clone();
    url.query_pairs_mut().append_pair("token", &token);
    let tls = tls_client(&url, &plan.trust)?;

    let start = Moment::now();
    let (mut socket, heartbeat) = spawn_blocking(move || connect(&url, tls)).await??;
    let connect = start.elapsed();

    *awaited = "cannot publish: no answer (check --api or --bus)";
    let sink = Sink::open(plan, gateway, &client).await.context("cannot publish")?;
    let (stamp, mut request) = (Stamp { to: Some(0), seq: 0, due: Moment::now() }, Vec::new());
    names.write_request(&stamp, 0, &mut request);
    let answer = sink.send(vec![request]).await.context("cannot publish")?;
    ensure!(matches!(answer, Answer::Taken), "cannot publish: the gateway is too busy");

    *awaited = "no event arrived (check --api, --bus, --subject and --namespace)";
    let arrival = spawn_blocking(move || {
        while Stamp::find(&next_push(&mut socket)?) != Some(stamp) {}
        let event = stamp.due.elapsed();
        socket.close(None)?;
        anyhow::Ok(event)
    });
    Ok(RoundTrip { connect, event: arrival.await??, heartbeat })
}

type Socket = WebSocket<Box<dyn Stream>>;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

fn tls_client(url: &Url, trust: &Trust) -> Result<Option<ClientConnection>> {
    let Some(name) = tls::server_name(url)? else { return Ok(None) };
    Ok(Some(ClientConnection::new(trust.client_config()?.into(), name.try_into()?)?))
}

fn secure(mut tls: ClientConnection, mut stream: TcpStream) -> Result<impl Stream> {
    if let Err(error) = tls.complete_io(&mut stream) {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        bail!("TLS: {error}{}", cause.map_or("", tls::hint));
    }
    Ok(StreamOwned::new(tls, stream))
}

fn connect(url: &Url, tls: Option<ClientConnection>) -> Result<(Socket, Option<Duration>)> {
    let stream = TcpStream::connect(resolve(url)?).context("cannot connect (check --url)")?;
    // The request follows the handshake's last message, and must not wait for its ACK.
    stream.set_nodelay(true)?;
    let stream: Box<dyn Stream> = match tls {
        Some(tls) => Box::new(secure(tls, stream)?),
        None => Box::new(stream),
    };
    let (mut socket, _) = match tungstenite::client(url.as_str(), stream) {
        Ok(upgraded) => upgraded,
        Err(error) => bail!("the upgrade failed (check --url): {error}"),
    };
    loop {
        let push: Value = serde_json::from_str(&next_push(&mut socket)?).context("not a push")?;
        if let Some(connect) = push.get("connect") {
            return Ok((socket, connect["ping"].as_u64().map(Duration::from_secs)));
        }
    }
}

fn next_push(socket: &mut Socket) -> Result<String> {
    loop {
        match socket.read()? {
            Message::Text(text) => return Ok(text.as_str().into()),
            Message::Close(Some(frame)) => {
                let (code, reason) = (u16::from(frame.code), frame.reason.as_str());
                bail!("closed with {code} {reason:?}{}", token::close_hint(code));
            }
            _ => {}
        }
    }
}

/// Enough to outlast a difference between our clock and the gateway's.
const TOKEN_SECONDS: u64 = 3600;
