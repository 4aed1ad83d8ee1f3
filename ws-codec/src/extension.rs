//! The negotiation of permessage-deflate (RFC 7692, sections 5 and 7.1).

use crate::Request;

/// Accepts the request's first usable offer of permessage-deflate, and returns the `extensions`
/// for [`Upgrade::write_response`](crate::Upgrade::write_response).
///
/// Neither side may keep context between messages. An offer that limits the server's window is
/// passed over, because one compressed frame has to suit every client.
pub fn negotiate_deflate(request: &Request<'_>) -> Option<&'static str> {
    request.list("sec-websocket-extensions").find_map(accept)
}

fn accept(offer: &[u8]) -> Option<&'static str> {
    let mut parts = str::from_utf8(offer).ok()?.split(';').map(str::trim_ascii);
    if parts.next()? != "permessage-deflate" {
        return None;
    }
    let mut seen = 0;
    for part in parts {
        let (name, value) = match part.split_once('=') {
            Some((name, value)) => (name.trim_ascii(), Some(unquote(value.trim_ascii()))),
            None => (part, None),
        };
        let parameter = match (name, value) {
            ("server_no_context_takeover", None) => SERVER_CONTEXT,
            ("client_no_context_takeover", None) => CLIENT_CONTEXT,
            ("server_max_window_bits", Some("15")) => SERVER_WINDOW,
            ("client_max_window_bits", None) => CLIENT_WINDOW,
            ("client_max_window_bits", Some(bits)) if WINDOW_BITS.contains(&bits) => CLIENT_WINDOW,
            _ => return None,
        };
        if seen & parameter != 0 {
            return None;
        }
        seen |= parameter;
    }
    Some(if seen & SERVER_WINDOW == 0 { RESPONSE } else { RESPONSE_WITH_WINDOW })
}

fn unquote(value: &str) -> &str {
    value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value)
}

const RESPONSE: &str = "permessage-deflate; server_no_context_takeover; client_no_context_takeover";
/// A limit on the server's window is accepted by repeating it (section 7.1.2.1).
const RESPONSE_WITH_WINDOW: &str = "permessage-deflate; server_no_context_takeover; \
    client_no_context_takeover; server_max_window_bits=15";
const WINDOW_BITS: [&str; 8] = ["8", "9", "10", "11", "12", "13", "14", "15"];

// One bit for each parameter, since an offer that repeats one must be declined.
const SERVER_CONTEXT: u8 = 1;
const CLIENT_CONTEXT: u8 = 2;
const SERVER_WINDOW: u8 = 4;
const CLIENT_WINDOW: u8 = 8;
