//! A request that is to become a client, if there is room for it.

use std::net::{IpAddr, SocketAddr};

use doorbell_core::journal::Details;
use doorbell_core::session::Opening;
use doorbell_core::{CHANNEL_BYTES_MAX, headers, shortened};
use http::HeaderValue;

use super::{Head, Origin, Refusal};
use crate::Wire;

pub struct Arrival {
    /// The head of the response. A poll's is written with its body.
    pub response: Vec<u8>,
    pub wire: Wire,
    pub opening: Opening,
    /// An SDK's first commands, where they came with the request.
    pub message: Option<Vec<u8>>,
    /// The page that may read the response, where it is not a WebSocket's.
    pub origin: Option<HeaderValue>,
    /// The address of the polled session whose client wants to switch to this WebSocket.
    pub switches_from: Option<String>,
    /// The hops that proxies report, the nearest last.
    forwarded: Vec<Hop>,
}

/// A client or a proxy on the request's way here. `None` if it has no IP address.
type Hop = Option<IpAddr>;

impl Arrival {
    pub(crate) fn new(head: Head, wire: Wire, response: Vec<u8>) -> Result<Self, Refusal> {
        let Head { request, origin, options } = head;
        let has_journal = options.core.journal.size > 0;
        let needs_address = has_journal || options.core.limits.address_connection_limit > 0;
        let hops = request.list(&options.forwarded_header).filter(|_| needs_address);
        let (mut opening, forwarded) = (Opening::default(), hops.map(address).collect());
        // Cookies count only for an origin that is trusted.
        let wanted = request.headers().filter(|(name, _)| {
            headers::is_listed(&options.backend_headers, name)
                && (origin == Origin::Trusted || !name.eq_ignore_ascii_case("cookie"))
        });
        opening.details.headers.real =
            wanted.filter_map(|(name, value)| headers::pair(name, value)).collect();
        let user = request.header(&options.core.client.user_id_http_header);
        let user = user.filter(|user| user.len() < CHANNEL_BYTES_MAX).map(str::from_utf8);
        opening.details.header_user = user.and_then(Result::ok).unwrap_or_default().into();

        opening.details.device = has_journal.then(|| {
            let named = String::from_utf8_lossy(request.header("user-agent").unwrap_or_default());
            Details { user_agent: shortened(&named).into(), ..Details::default() }.into()
        });

        let mut arrival = Self {
            response,
            wire,
            opening,
            message: None,
            origin: None,
            switches_from: None,
            forwarded,
        };
        wire.protocol().open(head, &mut arrival)?;
        Ok(arrival)
    }

    /// The client's address: the nearest hop that is not a proxy of ours. Any hops before that one
    /// are ignored, since the client could have forged them.
    pub fn client(&self, peer: Hop, is_proxy: impl Fn(Hop) -> bool) -> Option<IpAddr> {
        let mut hops = self.forwarded.iter().rev().copied().take_while(Option::is_some);
        let mut client = peer;
        while is_proxy(client)
            && let Some(hop) = hops.next()
        {
            client = hop;
        }
        client
    }
}

/// One item of `X-Forwarded-For`, or of `Forwarded` (RFC 7239).
fn address(item: &[u8]) -> Option<IpAddr> {
    let item = str::from_utf8(item).ok()?;
    let mut pairs = item.split(';').filter_map(|pair| pair.trim().split_once('='));
    let named = pairs.find(|(name, _)| name.eq_ignore_ascii_case("for"));
    let text = named.map_or(item, |(_, value)| value.trim_matches('"'));
    let with_port = |_| text.parse().map(|address: SocketAddr| address.ip());
    text.trim_matches(['[', ']']).parse().or_else(with_port).ok()
}
