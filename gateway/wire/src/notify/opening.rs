//! What a `/notify` request says about who its client is and where it left off.

use std::borrow::Cow;

use doorbell_core::session::{ConnectRequest, Details, Opening, Resume, SignIn};
use doorbell_core::{Cursor, GivenPosition, headers};
use ws_codec::Request;

use crate::centrifugo::connect_parameter;
use crate::http::{Arrival, Head, Origin, Refusal, parameter};
use crate::{Framing, Options};

pub fn read(head: Head, arrival: &mut Arrival) -> Result<(), Refusal> {
    let Head { request, options, .. } = head;
    let (core, framing) = (&options.core, arrival.wire.framing);
    if framing == Framing::Poll && core.required_retention(&core.personal_channel("")).is_err() {
        return Err(Refusal::poll_needs_history());
    }
    let Opening { sign_in, details } = &mut arrival.opening;
    let mut connect = connect_parameter(request)?.unwrap_or_default();
    if let Some(since) = parameter(request, "since") {
        connect.personal = Some(Resume { since: position(&since)?, is_required: false });
    }
    details.cursor = cursor(request, framing)?;

    let has_backend = has_backend(core, details);
    let by_message = parameter(request, "auth").is_some_and(|auth| auth == "message");
    if by_message {
        connect.token.clear();
    } else {
        read_token(head, has_backend, &mut connect);
    }
    *sign_in = match !by_message && (has_backend || !connect.token.is_empty()) {
        true => SignIn::Now,
        false if framing.is_websocket() => SignIn::Later,
        false => SignIn::Impossible,
    };
    details.request = Some(connect);
    Ok(())
}

/// Whether there is a backend that could say who the client is.
pub fn has_backend(options: &doorbell_core::options::Options, details: &Details) -> bool {
    options.connect_proxy().is_some() || details.headers.has_cookies_to_check(options)
}

/// Takes the token of the query, of the `Authorization` header or of the cookie, if there is one.
pub fn read_token(
    Head { request, origin, options }: Head,
    has_backend: bool,
    connect: &mut ConnectRequest,
) {
    if let Some(token) = parameter(request, "token").or_else(|| bearer(request)) {
        connect.token = token.into();
    } else if let Some(token) = cookie(request, options).filter(|_| origin == Origin::Trusted) {
        (connect.token, connect.backend_overrules_token) = (token.into(), has_backend);
    }
}

fn bearer<'a>(request: &Request<'a>) -> Option<Cow<'a, str>> {
    let (scheme, token) = request.header("authorization")?.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| String::from_utf8_lossy(token.trim_ascii()))
}

fn cookie<'a>(request: &Request<'a>, options: &Options) -> Option<Cow<'a, str>> {
    let cookies = request.headers().filter(|(name, _)| name.eq_ignore_ascii_case("cookie"));
    headers::cookie(cookies.map(|(_, value)| value), &options.endpoints.notify.cookie_name)
}

fn cursor(request: &Request, framing: Framing) -> Result<Option<Cursor>, Refusal> {
    // Polyfills of EventSource use the query, since a header would need a preflight.
    let in_header = request.header("last-event-id").filter(|id| !id.is_empty());
    let in_query = || parameter(request, "lastEventId").filter(|id| !id.is_empty());
    let last_id = in_header.map(String::from_utf8_lossy).or_else(in_query);
    match (framing, last_id, parameter(request, "cursor")) {
        // An error would make a browser give up. An empty cursor recovers nothing, and says so.
        (Framing::Sse, Some(id), _) => Ok(Some(Cursor::parse(&id).unwrap_or_default())),
        (Framing::Poll, _, Some(text)) => Cursor::parse(&text)
            .map(Some)
            .ok_or_else(|| Refusal::bad_request("cursor is not one that a poll returned")),
        _ => Ok(None),
    }
}

fn position(since: &str) -> Result<GivenPosition, Refusal> {
    let parse = |(epoch, offset): (&str, &str)| {
        Some(GivenPosition { epoch: epoch.into(), offset: offset.parse().ok()? })
    };
    let position = since.rsplit_once(':').and_then(parse);
    position.ok_or_else(|| Refusal::bad_request("since must be EPOCH:OFFSET"))
}
