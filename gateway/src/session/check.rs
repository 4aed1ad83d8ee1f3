//! Signing in with a site's own session, by asking the site who the browser's cookies belong to.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderValue, header};

use crate::auth::{self, Claims};
use crate::node::Node;
use crate::ops::throttled;
use crate::protocol::{CHANNEL_BYTES_MAX, Disconnect};
use crate::settings::Settings;

pub async fn check(
    node: Arc<Node>,
    settings: Arc<Settings>,
    cookies: Vec<HeaderValue>,
) -> Result<Box<Claims>, Disconnect> {
    let answer = ask(&node, &settings, &cookies).await;
    node.metrics.webhook_calls.inc();
    let claims = answer.map_err(|error| {
        node.metrics.webhook_failures.inc();
        throttled!(warn, cause = ?format!("{error:#}"), "the session check failed");
        Disconnect::internal_error()
    })?;
    claims.ok_or_else(Disconnect::invalid_token)
}

/// `None` if the site says that they are nobody's.
async fn ask(
    node: &Node,
    settings: &Settings,
    cookies: &[HeaderValue],
) -> Result<Option<Box<Claims>>> {
    let config = &settings.config.client.session_check;
    let request = |client: &reqwest::Client| {
        cookies.iter().fold(client.get(config.url.expose()), |request, cookie| {
            request.header(header::COOKIE, cookie)
        })
    };
    let response = node.outbound.call(config.timeout, true, request).await?;
    match response.status().as_u16() {
        200..300 => {}
        401 | 403 => return Ok(None),
        status => bail!("the status is {status}"),
    }
    let text = |name: &str| {
        response.headers().get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok())
    };
    let user = text(&config.user_header)
        .with_context(|| format!("the answer has no {} header in UTF-8", config.user_header))?;
    ensure!((1..CHANNEL_BYTES_MAX).contains(&user.len()), "the user is empty or too long");
    let from_cookie = || {
        auth::cookie(cookies.iter().map(HeaderValue::as_bytes), &config.sid_cookie)
            .filter(|_| !config.sid_cookie.is_empty())
    };
    let sid = text(&config.sid_header).map(Into::into).or_else(from_cookie).unwrap_or_default();
    Ok(Some(Box::new(Claims { user: user.into(), sid: sid.into(), ..Claims::default() })))
}
