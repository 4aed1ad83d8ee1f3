//! The upgrade to WebSocket.

use http::StatusCode;
use ws_codec::{Request, UpgradeError};

use super::body::Body;
use super::{Arrival, Refusal, Wire, opening};
use crate::auth::Origin;
use crate::protocol::{Format, Framing};
use crate::settings::Settings;

pub fn arrive(
    request: &Request,
    endpoint: Format,
    origin: Origin,
    settings: &Settings,
) -> Result<Arrival, Refusal> {
    let upgrade = request.upgrade().map_err(refuse)?;
    if !Body::of(request, 0).is_ok_and(|body| body.is_complete()) {
        return Err(Refusal::bad_request("an upgrade cannot have a body"));
    }
    let mut wire = Wire { format: endpoint, framing: Framing::WebSocket };
    let mut protocol = None;
    if endpoint.has_replies() {
        let mut offered = request.list("sec-websocket-protocol");
        protocol = offered
            .find_map(|offer| [JSON, PROTOBUF].into_iter().find(|known| known.as_bytes() == offer));
        let names_protobuf =
            |name| opening::parameter(request, name).is_some_and(|format| format == "protobuf");
        if protocol == Some(PROTOBUF) || ["format", "cf_protocol"].into_iter().any(names_protobuf) {
            wire.format = Format::Protobuf;
        }
    }
    let extensions = wire
        .options(&settings.config)
        .compression
        .then(|| ws_codec::negotiate_deflate(request))
        .flatten();
    if extensions.is_some() {
        wire.framing = Framing::Deflated;
    }

    let mut arrival = Arrival::new(request, wire, origin, settings)?;
    let mut response = Vec::with_capacity(RESPONSE_BYTES);
    upgrade.write_response(protocol, extensions, &mut response);
    arrival.response = response.into();
    Ok(arrival)
}

fn refuse(error: UpgradeError) -> Refusal {
    let status = StatusCode::from_u16(error.status()).expect("the codec gives real statuses");
    Refusal::new(status, "bad_request", error)
}

/// Room for a usual 101 response.
const RESPONSE_BYTES: usize = 192;
const JSON: &str = "centrifuge-json";
const PROTOBUF: &str = "centrifuge-protobuf";
