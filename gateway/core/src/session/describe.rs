//! What a session tells an operator who looks up its user.

use super::{Context, Flags, Session, Subscription};
use crate::hub::{Description, Listening};

impl Session {
    pub(super) fn describe(&self, cx: &Context) -> Description {
        let info = self.details().map_or(&[][..], |details| &details.info);
        let listening = |subscription: Subscription| Listening {
            name: cx.shared.hub.name(subscription.channel()),
            offset: subscription.has(Flags::POSITIONED).then_some(subscription.position.offset),
        };
        let [protocol, transport] = cx.profile.titles;
        Description {
            client: cx.client_id(),
            transport,
            protocol,
            expires: self.expiry.map_or(0, |expiry| expiry.0.get()),
            info: String::from_utf8_lossy(&info[..info.len().min(INFO_BYTES_MAX)]).into(),
            channels: self.subscriptions().take(CHANNELS_MAX).map(listening).collect(),
            channel_count: self.subscriptions().count(),
        }
    }
}

/// These keep an answer, which is made on the reactor, short.
const CHANNELS_MAX: usize = 64;
const INFO_BYTES_MAX: usize = 256;
