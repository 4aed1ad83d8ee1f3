//! A request that is to become a client, if there is room for it.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http::HeaderValue;
use ws_codec::Request;

use super::{Refusal, Wire, opening};
use crate::auth::Origin;
use crate::protocol::Format;
use crate::session::Opening;
use crate::settings::Settings;

pub struct Arrival {
    /// The head of the response. A poll's is written with its body.
    pub response: Bytes,
    pub wire: Wire,
    pub opening: Opening,
    /// An SDK's first commands, where they came with the request.
    pub message: Option<Vec<u8>>,
    /// The page that may read the response, where it is not a WebSocket's.
    pub origin: Option<HeaderValue>,
    /// The hops that proxies report, the nearest last. `None` is one that is not an address.
    forwarded: Vec<Option<IpAddr>>,
}

impl Arrival {
    pub(super) fn new(
        request: &Request,
        wire: Wire,
        origin: Origin,
        settings: &Settings,
    ) -> Result<Self, Refusal> {
        let config = &settings.config;
        let is_needed = config.limits.address_connection_limit > 0;
        let hops = request.list(&config.http_server.forwarded_header).filter(|_| is_needed);
        Ok(Self {
            response: Bytes::new(),
            wire,
            opening: opening::read(request, wire, origin, settings)?,
            message: None,
            origin: None,
            forwarded: hops.map(address).collect(),
        })
    }

    /// Adds the body of a POST.
    pub(super) fn with_body(mut self, body: Vec<u8>) -> Result<Self, Refusal> {
        match self.wire.format {
            Format::Unidirectional => {
                self.opening.request = Some(opening::connect_request(&body, "the body")?)
            }
            _ => self.message = Some(body),
        }
        Ok(self)
    }

    /// The client's address: the nearest hop that is not a proxy of ours. What a client says of
    /// hops before itself is never reached.
    pub fn client(&self, peer: Option<IpAddr>, settings: &Settings) -> Option<IpAddr> {
        let mut client = peer;
        for hop in self.forwarded.iter().rev() {
            if !settings.is_proxy(client) || hop.is_none() {
                break;
            }
            client = *hop;
        }
        client
    }
}

/// One item of `X-Forwarded-For`, or of `Forwarded` (RFC 7239).
fn address(item: &[u8]) -> Option<IpAddr> {
    let item = str::from_utf8(item).ok()?;
    let named = item
        .split(';')
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(name, _)| name.eq_ignore_ascii_case("for"));
    let text = named.map_or(item, |(_, value)| value.trim_matches('"'));
    text.trim_matches(['[', ']'])
        .parse()
        .ok()
        .or_else(|| text.parse::<SocketAddr>().ok().map(|address| address.ip()))
}
