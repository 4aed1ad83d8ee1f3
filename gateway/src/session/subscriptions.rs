//! The channels that one session is in.

use smallvec::SmallVec;

use super::Context;
use crate::hub::{ChannelId, Membership, Seat};

/// Most sessions have only their personal channel, and so no allocation.
#[derive(Default)]
pub struct Subscriptions {
    /// Its name holds the user's id, which is stored nowhere else.
    personal: Option<ChannelId>,
    /// The other channels, and the personal one too if its id alone does not describe it.
    listed: Option<Box<SmallVec<[Membership; 1]>>>,
}

impl Subscriptions {
    pub fn personal(&self) -> Option<ChannelId> {
        self.personal
    }

    pub fn others(&self) -> Vec<ChannelId> {
        let all = self.listed().iter().map(|member| member.channel);
        all.filter(|&channel| Some(channel) != self.personal).collect()
    }

    pub fn get(&self, channel: ChannelId) -> Option<Membership> {
        let listed = self.listed().iter().find(|member| member.channel == channel).copied();
        // Direct deliveries carry the socket's generation, so none can be from before its first join.
        let plain = Membership { channel, seat: Seat::DIRECT, since: 0 };
        listed.or((self.personal == Some(channel)).then_some(plain))
    }

    pub fn join_personal(&mut self, cx: &mut Context, name: &str) {
        let membership = cx.node.hub.join(name, cx.id, cx.rosters);
        self.personal = Some(membership.channel);
        if membership.seat != Seat::DIRECT {
            self.listed.get_or_insert_default().push(membership);
        }
    }

    pub fn join(&mut self, cx: &mut Context, name: &str) {
        self.listed.get_or_insert_default().push(cx.node.hub.join(name, cx.id, cx.rosters));
    }

    pub fn leave(&mut self, cx: &mut Context, channel: ChannelId) {
        let Some(membership) = self.get(channel) else { return };
        cx.node.hub.leave(membership, cx.id, cx.rosters);
        self.listed.take_if(|listed| {
            listed.retain(|member| member.channel != channel);
            listed.is_empty()
        });
    }

    pub fn leave_all(mut self, cx: &mut Context) {
        for channel in self.others().into_iter().chain(self.personal) {
            self.leave(cx, channel);
        }
    }

    fn listed(&self) -> &[Membership] {
        self.listed.as_deref().map_or(&[], |listed| listed)
    }
}
