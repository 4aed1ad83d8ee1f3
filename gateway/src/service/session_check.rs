//! Signing in with a site's own session, by asking the site who the browser's cookies belong to.

use anyhow::{Context, Result, bail, ensure};
use doorbell_core::options::SessionCheck;
use doorbell_core::session::{BackendResult, Granted};
use doorbell_core::{CHANNEL_BYTES_MAX, Claims, Disconnect, headers};
use http::{HeaderValue, header};

use super::Backend;
use super::outbound::Outbound;

type Cookies = [HeaderValue];

impl Backend {
    pub(super) async fn check_session(
        &self,
        check: &SessionCheck,
        cookies: &Cookies,
        client: &str,
    ) -> BackendResult {
        let answer =
            self.count("the session check", client, "", ask(&self.outbound, check, cookies).await);
        let claims = answer.ok_or_else(Disconnect::internal_error)?;
        let claims = claims.ok_or_else(Disconnect::invalid_token)?;
        Ok(Some(Granted { claims, ..Granted::default() }.into()))
    }
}

/// `None` if the site says that the cookies are nobody's.
async fn ask(http: &Outbound, config: &SessionCheck, cookies: &Cookies) -> Result<Option<Claims>> {
    let headers = cookies.iter().map(|cookie| (header::COOKIE, cookie.clone())).collect();
    let request = |client: &reqwest::Client| client.get(config.url.expose()).headers(headers);
    let response = http.call(config.timeout, true, request).await?;
    match response.status().as_u16() {
        200..300 => {}
        401 | 403 => return Ok(None),
        status => bail!("the status is {status}"),
    }
    let text = |name: &str| str::from_utf8(response.headers().get(name)?.as_bytes()).ok();
    let user = text(&config.user_header)
        .with_context(|| format!("the answer has no {} header in UTF-8", config.user_header))?;
    ensure!((1..CHANNEL_BYTES_MAX).contains(&user.len()), "the user is empty or too long");
    let from_cookie = || {
        headers::cookie(cookies.iter().map(HeaderValue::as_bytes), &config.sid_cookie)
            .filter(|_| !config.sid_cookie.is_empty())
    };
    let sid = text(&config.sid_header).map(Into::into).or_else(from_cookie).unwrap_or_default();
    let is_sid_secret = text(&config.sid_header).is_none();
    Ok(Some(Claims { user: user.into(), sid: sid.into(), is_sid_secret, ..Claims::default() }))
}
