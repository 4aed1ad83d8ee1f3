//! What a session tells an operator who looks up its user.

use super::{Context, Options, Session, Subscription};
use crate::hub::{Description, Listening};
use crate::protocol::{Format, Framing};

impl Session {
    pub(super) fn describe(&self, cx: &Context) -> Description {
        let info = self.rare().map_or(&[][..], |rare| &rare.info);
        let listening = |subscription: Subscription| Listening {
            name: cx.node.hub.name(subscription.channel()),
            offset: subscription.has(Options::POSITIONED).then_some(subscription.position.offset),
        };
        Description {
            client: cx.client_id(),
            transport: match cx.framing {
                Framing::WebSocket => "WebSocket",
                Framing::Deflated => "WebSocket, compressed",
                Framing::Sse => "SSE",
                Framing::Stream => "HTTP stream",
                Framing::Poll => "Long poll",
            },
            protocol: match cx.format {
                Format::Notify => "/notify",
                Format::Unidirectional => "unidirectional",
                Format::Json => "SDK, JSON",
                Format::Protobuf => "SDK, Protobuf",
            },
            expires: self.expires,
            info: String::from_utf8_lossy(&info[..info.len().min(INFO_BYTES_MAX)]).into(),
            channels: self.subscriptions().take(CHANNELS_MAX).map(listening).collect(),
            channel_count: self.subscriptions().count(),
        }
    }
}

/// These keep an answer, which is made on the reactor, short.
const CHANNELS_MAX: usize = 64;
const INFO_BYTES_MAX: usize = 256;
