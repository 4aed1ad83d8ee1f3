//! `doorbell demo`: an ordinary gateway with an inbox page and a stand-in for a mail backend.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri, header};

use crate::auth::{self, Origin};
use crate::clock;
use crate::command::{Commands, PublishRequest};
use crate::config::{Config, LogLevel, Secret};
use crate::protocol::payload;
use crate::settings::Settings;
use crate::{ops, server};

pub fn run(port: u16, bus: Option<&str>) -> Result<()> {
    let mut config = Config::default();
    config.http_server.address = "127.0.0.1".into();
    config.http_server.port = port;
    config.http_api.key = Secret::generate();
    config.client.token.hmac_secret_key = Secret::generate();
    config.bus.url = bus.unwrap_or_default().into();
    config.channel.without_namespace.history_size = 100;
    config.channel.without_namespace.history_ttl = Duration::from_secs(3600);
    let token = super::token(&config.client.token, USER, SESSION_LENGTH, &[])?;
    let key = config.http_api.key.clone();
    let mut settings = Settings::new(config.clone())?;
    settings.loopback_only = true;

    ops::start_logging(LogLevel::Info);
    server::run(
        settings,
        || Ok(config.clone()),
        |address, commands| {
            let key = key.expose();
            println!("\nOpen your inbox:\n\n  http://{address}/signin?token={token}\n");
            println!("Then ring it:\n");
            println!(
                "  curl http://{address}/api/publish -H 'X-API-Key: {key}' -d '{{\"channel\":\"#{USER}\",\"data\":{MAIL}}}'\n"
            );
            println!("The status page is at http://{address}/status, and takes the same key.\n");
            Ok(routes(commands.clone()))
        },
    )
}

fn routes(commands: Commands) -> Router {
    let asset = |media_type: &'static str, text: &'static str| {
        let policy = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'";
        get(([(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, policy)], text))
    };
    Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("../../assets/demo.html")))
        .route("/demo.css", asset("text/css; charset=utf-8", include_str!("../../assets/demo.css")))
        .route(
            "/demo.js",
            asset("text/javascript; charset=utf-8", include_str!("../../assets/demo.js")),
        )
        .route("/signin", get(sign_in))
        .route("/demo/send", post(send))
        .with_state(commands)
}

/// Moves the token from the link to a cookie, where the page's scripts cannot read it.
async fn sign_in(State(commands): State<Commands>, uri: Uri) -> Response {
    let settings = commands.node().settings.get();
    let token = uri.query().and_then(|query| query.strip_prefix("token=")).unwrap_or_default();
    if user(token, &settings).is_none() {
        return NOT_SIGNED_IN.into_response();
    }
    let name = &settings.config.notify.cookie_name;
    let cookie = format!("{name}={token}; Path=/; HttpOnly; SameSite=Lax");
    ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response()
}

/// Publishes the body to whoever is signed in, as a mail store would.
async fn send(State(commands): State<Commands>, headers: HeaderMap, body: Bytes) -> Response {
    let settings = commands.node().settings.get();
    let value = |name| headers.get(name).map(|value| value.as_bytes());
    let cookies = headers.get_all(header::COOKIE).iter().map(|value| value.as_bytes());
    let token = auth::cookie(cookies, &settings.config.notify.cookie_name);
    let Some(user) = token.and_then(|token| user(&token, &settings)) else {
        return NOT_SIGNED_IN.into_response();
    };
    if settings.origins.check(value(header::ORIGIN), value(header::HOST)) != Origin::Trusted {
        return (StatusCode::FORBIDDEN, "only the demo's own page may send\n").into_response();
    }
    if let Err(error) = payload::check_json(&body) {
        return (StatusCode::BAD_REQUEST, format!("not JSON: {error}\n")).into_response();
    }
    let request = PublishRequest {
        channel: settings.personal_channel(&user),
        data: body,
        ..Default::default()
    };
    match commands.execute(vec![request.into()]).await.remove(0) {
        Ok(_) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, error.cause).into_response(),
    }
}

fn user(token: &str, settings: &Settings) -> Option<String> {
    let now = clock::unix_seconds();
    Some(settings.verifier.verify_text(token, now).ok()?.user.into())
}

const USER: &str = "demo";
const SESSION_LENGTH: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAIL: &str = r#"{"from":"Your terminal","subject":"Ding dong","snippet":"Sent with curl."}"#;
const NOT_SIGNED_IN: (StatusCode, &str) =
    (StatusCode::UNAUTHORIZED, "Open the link that `doorbell demo` printed.\n");
