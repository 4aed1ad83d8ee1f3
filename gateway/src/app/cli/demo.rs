//! `doorbell demo`: an ordinary gateway with an inbox page and a stand-in for a mail backend.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use doorbell_core::headers::cookie;
use doorbell_core::json::payload;
use doorbell_core::options::{MIB, Secret};
use doorbell_core::{Command, Content, clock};
use doorbell_wire::api::Method;
use doorbell_wire::http::Origin;
use http::{HeaderMap, StatusCode, Uri, header};

use crate::app::config::Config;
use crate::app::{Gateway, Settings, log, server, status};

pub fn run(port: u16, bus: Option<&str>) -> Result<()> {
    let mut config = Config::default();
    config.http_server.address = "127.0.0.1".into();
    config.http_server.port = port;
    config.http_api.key = Secret::generate();
    config.client.token.hmac_secret_key = Secret::generate();
    config.bus.url = bus.unwrap_or_default().into();
    config.channel.without_namespace.history_size = 100;
    config.channel.without_namespace.history_ttl = Duration::from_secs(3600);
    config.channel.without_namespace.ack_timeout = Duration::from_secs(3);
    config.journal.size = MIB;
    let token = super::tokens::for_connection(&config.client.token, USER, SESSION_LENGTH, &[])?;
    let start = |address: SocketAddr, gateway: &Arc<Gateway>| {
        let key = config.http_api.key.expose();
        println!("\nOpen your inbox:\n\n  http://{address}/signin?token={token}\n");
        println!("Then ring it:\n");
        println!(
            "  curl http://{address}/api/publish -H 'X-API-Key: {key}' -d '{{\"channel\":\"#{USER}\",\"data\":{MAIL}}}'\n"
        );
        println!("The status page is at http://{address}/status, and takes the same key.\n");
        routes(gateway.clone())
    };
    log::start(&config.log);
    server::run(config.clone(), &|| Ok(config.clone()), Some(&start))
}

fn routes(gateway: Arc<Gateway>) -> Router {
    let asset = |kind: &str, text: &'static str| {
        let policy = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'".into();
        let media_type = format!("text/{kind}; charset=utf-8");
        get(([(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, policy)], text))
    };
    Router::new()
        .route("/", asset("html", include_str!("../../../assets/demo.html")))
        .route("/demo.css", asset("css", include_str!("../../../assets/demo.css")))
        .route("/demo.js", asset("javascript", include_str!("../../../assets/demo.js")))
        .route(
            "/demo.receipts.js",
            asset("javascript", include_str!("../../../assets/demo.receipts.js")),
        )
        .route("/signin", get(sign_in))
        .route("/demo/send", post(send))
        .route("/demo/journal", get(journal))
        .with_state(gateway)
}

/// Moves the token from the link to a cookie, where the page's scripts cannot read it.
async fn sign_in(State(gateway): State<Arc<Gateway>>, uri: Uri) -> Response {
    let settings = gateway.settings.get();
    let token = uri.query().and_then(|query| query.strip_prefix("token=")).unwrap_or_default();
    if user(token, &settings).is_none() {
        return NOT_SIGNED_IN.into_response();
    }
    let name = &settings.config.endpoints.notify.cookie_name;
    let cookie = format!("{name}={token}; Path=/; HttpOnly; SameSite=Lax");
    ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response()
}

/// Publishes the body to whoever is signed in, as a mail store would.
async fn send(State(gateway): State<Arc<Gateway>>, headers: HeaderMap, body: Bytes) -> Response {
    let settings = gateway.settings.get();
    let value = |name| headers.get(name).map(|value| value.as_bytes());
    let Some(user) = signed_in(&headers, &settings) else {
        return NOT_SIGNED_IN.into_response();
    };
    let origin = settings.net.wire.origins.check(value(header::ORIGIN), value(header::HOST));
    if origin != Origin::Trusted {
        return (StatusCode::FORBIDDEN, "only the demo's own page may send\n").into_response();
    }
    if let Err(error) = payload::check_json(&body) {
        return (StatusCode::BAD_REQUEST, format!("not JSON: {error}\n")).into_response();
    }
    let publish = Command::Publish(settings.core.personal_channel(&user), Content::of(body).into());
    match gateway.ingress.executor.execute_one(publish).await {
        Ok(_) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, error.cause).into_response(),
    }
}

/// The journal of whoever is signed in, from which the page shows what became of each mail.
async fn journal(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> Response {
    let Some(user) = signed_in(&headers, &gateway.settings.get()) else {
        return NOT_SIGNED_IN.into_response();
    };
    let result = gateway.ingress.executor.execute_one(Command::Journal(user, 0.0)).await;
    status::json(&Method::Journal.response(result))
}

fn signed_in(headers: &HeaderMap, settings: &Settings) -> Option<String> {
    let cookies = headers.get_all(header::COOKIE).iter().map(|value| value.as_bytes());
    user(&cookie(cookies, &settings.config.endpoints.notify.cookie_name)?, settings)
}

fn user(token: &str, settings: &Settings) -> Option<String> {
    let now = clock::unix_seconds();
    Some(settings.service.connection_tokens.verify_text(token, now).ok()?.user.into())
}

const USER: &str = "demo";
const SESSION_LENGTH: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAIL: &str = r#"{"from":"Your terminal","subject":"Ding dong","snippet":"Sent with curl."}"#;
const NOT_SIGNED_IN: (StatusCode, &str) =
    (StatusCode::UNAUTHORIZED, "Open the link that `doorbell demo` printed.\n");
