//! What a session tells a backend that looks up its user.

use super::{Context, Flags, Session};
use crate::hub::Description;

impl Session {
    pub(super) fn describe(&self, cx: &Context) -> Description {
        let info = self.details().map_or(&[][..], |details| &details.info);
        let mut description = Description {
            client: cx.client_id(),
            transport: cx.profile.transport_title.into(),
            protocol: cx.profile.protocol_title.into(),
            expires: self.expiry.map_or(0, |expiry| expiry.0.get()),
            info: String::from_utf8_lossy(&info[..info.len().min(INFO_BYTES_MAX)]).into(),
            channel_count: self.subscriptions().count() as u32,
            ..Description::default()
        };
        for subscription in self.subscriptions().take(CHANNELS_MAX) {
            let name = cx.shared.hub.name(subscription.channel()).to_string();
            if subscription.has(Flags::POSITIONED) {
                description.offsets.insert(name.clone(), subscription.position.offset);
            }
            description.channels.push(name);
        }
        description
    }
}

/// These keep an answer, which is made on the reactor, short.
const CHANNELS_MAX: usize = 128;
const INFO_BYTES_MAX: usize = 256;
