//! The upgrade to WebSocket.

use http::StatusCode;
use ws_codec::UpgradeError;

use super::body::Body;
use super::{Arrival, Head, Refusal};
use crate::{Endpoint, Framing};

pub fn arrive(head: Head, endpoint: Endpoint) -> Result<Arrival, Refusal> {
    let (Head { request, options, .. }, Endpoint { mut wire, subprotocol, .. }) = (head, endpoint);
    let upgrade = request.upgrade().map_err(refuse)?;
    if !Body::of(request, 0).is_ok_and(|body| body.is_complete()) {
        return Err(Refusal::bad_request("an upgrade cannot have a body"));
    }
    let compresses = wire.websocket(options).compression;
    let extensions = compresses.then(|| ws_codec::negotiate_deflate(request)).flatten();
    if extensions.is_some() {
        wire.framing = Framing::Deflated;
    }
    let mut response = Vec::with_capacity(RESPONSE_BYTES);
    upgrade.write_response(subprotocol, extensions, &mut response);
    Arrival::new(head, wire, response)
}

fn refuse(error: UpgradeError) -> Refusal {
    let status = StatusCode::from_u16(error.status()).expect("the codec gives real statuses");
    Refusal::new(status, "bad_request", error)
}

/// Room for a usual 101 response.
const RESPONSE_BYTES: usize = 192;
