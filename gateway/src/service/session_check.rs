//! Signing in with a site's own session, by asking the site who the browser's cookies belong to.

use anyhow::{Context, Result, ensure};
use doorbell_core::options::SessionCheck;
use doorbell_core::session::{SiteAnswer, SiteCall};
use doorbell_core::{CHANNEL_BYTES_MAX, Claims, headers};
use http::{HeaderValue, header};

use super::Backend;
use super::outbound::{self, Outbound};

impl Backend {
    pub(super) async fn check_session(&self, config: &SessionCheck, call: &SiteCall) -> SiteAnswer {
        let answer = ask(&self.outbound, config, call).await;
        let answer = self.count("the session check", &call.client, &call.user, answer);
        answer.unwrap_or(SiteAnswer::Unavailable)
    }
}

async fn ask(http: &Outbound, config: &SessionCheck, call: &SiteCall) -> Result<SiteAnswer> {
    let shown = call.headers.unpack();
    let request = |client: &reqwest::Client| client.get(config.url.expose()).headers(shown.clone());
    let response = http.call(config.timeout, call.user.is_empty(), request).await?;
    match response.status().as_u16() {
        200..300 => {}
        401 | 403 => return Ok(SiteAnswer::Refused),
        _ => return Err(outbound::failure(&response)),
    }
    let text = |name: &str| str::from_utf8(response.headers().get(name)?.as_bytes()).ok();
    let user = text(&config.user_header)
        .with_context(|| format!("the answer has no {} header in UTF-8", config.user_header))?;
    ensure!((1..CHANNEL_BYTES_MAX).contains(&user.len()), "the user is empty or too long");
    let from_cookie = || {
        let cookies = shown.get_all(header::COOKIE).into_iter().map(HeaderValue::as_bytes);
        headers::cookie(cookies, &config.sid_cookie).filter(|_| !config.sid_cookie.is_empty())
    };
    let sid = text(&config.sid_header).map(Into::into).or_else(from_cookie).unwrap_or_default();
    let is_sid_secret = text(&config.sid_header).is_none();

    let mut claims =
        Claims { user: user.into(), sid: sid.into(), is_sid_secret, ..Claims::default() };
    for list in response.headers().get_all(&config.channels_header) {
        let list = str::from_utf8(list.as_bytes()).context("the channels are not in UTF-8")?;
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        claims.channels.extend(names.map(String::from));
    }
    ensure!(claims.has_valid_names(), "a channel's name is over {CHANNEL_BYTES_MAX} bytes");
    Ok(SiteAnswer::SignedIn(claims.into()))
}
