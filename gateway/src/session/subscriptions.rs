//! The channels that one session is in, and what it does on joining and leaving them.

use compact_str::CompactString;
use smallvec::SmallVec;

use super::{Context, Extras, Session};
use crate::hub::{ChannelId, Event, Hub, Membership, Seat};
use crate::limit::work;
use crate::protocol::{ChannelName, ClientInfo, Payload, Position, PushBody, Visit};

#[derive(Clone, Copy)]
pub struct Subscription {
    pub membership: Membership,
    /// How many of the hub's events went by between the join and the start of listening. Commands
    /// among them are still for this session, but publications are not.
    pub unheard: u32,
    /// The last event that it was given, if it is positioned.
    pub position: Position,
    /// Unix seconds. Zero is never.
    pub expires: u32,
    pub options: Options,
}

bitflags::bitflags! {
    /// The values are part of the handover format.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub struct Options: u8 {
        /// Without this, the session is in the channel only so that the API can find its user.
        const LISTENING = 1;
        const POSITIONED = 1 << 1;
        /// The server made it, so an SDK would not make it again.
        const SERVER_SIDE = 1 << 2;
        /// The connection's token named it, so the next token may end it.
        const FROM_TOKEN = 1 << 3;
        const PRESENT = 1 << 4;
        /// Others are told of its join and its leave.
        const ANNOUNCED = 1 << 5;
        const HEARS_VISITS = 1 << 6;
        /// The client knows of a gap, so the next event need not follow from its position.
        const ADRIFT = 1 << 7;
    }
}

impl Subscription {
    /// One that does not listen yet.
    pub fn new(membership: Membership) -> Self {
        let (unheard, position, expires, options) = Default::default();
        Self { membership, unheard, position, expires, options }
    }

    /// Whether `event` came after the join. If not, its channel's id may have been another's.
    pub fn was_member_for(&self, event: &Event) -> bool {
        event.sequence >= self.membership.since
    }

    pub fn was_listening_for(&self, event: &Event) -> bool {
        event.sequence >= self.membership.since + u64::from(self.unheard)
    }

    /// Passes over the publications that are numbered below `sequence`.
    pub fn listen_from(&mut self, sequence: u64) {
        self.unheard = (sequence - self.membership.since).try_into().unwrap_or(u32::MAX);
        self.membership.since = sequence - u64::from(self.unheard);
    }

    pub fn channel(&self) -> ChannelId {
        self.membership.channel
    }

    pub fn has(&self, options: Options) -> bool {
        self.options.contains(options)
    }
}

impl Session {
    /// Puts the session where the API can find it: in its personal channel if it is to hear that,
    /// which then costs nothing more, and otherwise in an unlisted twin of it.
    pub(super) fn identify(&mut self, cx: &mut Context, personal: &str, listening: bool) {
        let name = if listening { personal.into() } else { Hub::unlisted(personal) };
        let mut membership = cx.node.hub.join(&name, cx.id, cx.rosters);
        // Direct deliveries carry the socket's generation, so none can be from before its first join.
        if membership.seat == Seat::DIRECT {
            membership.since = 0;
        }
        self.own = Some(membership.channel);
        self.store(Subscription::new(membership));
    }

    /// Empty for an anonymous client.
    pub(super) fn user(&self, cx: &Context) -> CompactString {
        let name = self.own.map(|own| cx.node.hub.name(own)).unwrap_or_default();
        cx.settings.owner(Hub::unlisted_owner(&name).unwrap_or(&name)).unwrap_or_default().into()
    }

    /// The subscription to a channel that the session listens to.
    pub(super) fn subscription(&self, channel: ChannelId) -> Option<Subscription> {
        self.record(channel).filter(|found| found.has(Options::LISTENING))
    }

    pub(super) fn subscription_named(&self, cx: &Context, name: &str) -> Option<Subscription> {
        self.subscription(cx.node.hub.find(name)?)
    }

    pub(super) fn subscriptions(&self) -> impl Iterator<Item = Subscription> {
        let others =
            self.listed().iter().copied().filter(|listed| Some(listed.channel()) != self.own);
        let own = self.own.and_then(|own| self.record(own));
        own.into_iter().chain(others).filter(|found| found.has(Options::LISTENING))
    }

    /// Saves a subscription that is new or has changed.
    pub(super) fn store(&mut self, subscription: Subscription) {
        let Subscription { membership, unheard, position, expires, options, .. } = subscription;
        let index = self.listed().iter().position(|listed| listed.channel() == membership.channel);
        match index {
            None if self.is_plain_own(membership) && expires == 0 && unheard == 0 => {
                (self.own_position, self.own_options) = (position, options);
            }
            None => self.general().subscriptions = [self.listed(), &[subscription]].concat().into(),
            Some(index) => match self.extras.as_deref_mut() {
                Some(Extras::One(only)) => *only = subscription,
                _ => self.general().subscriptions[index] = subscription,
            },
        }
    }

    /// Starts to listen. The join is announced apart, once the client has been answered.
    pub(super) fn join(
        &mut self,
        cx: &mut Context,
        name: &str,
        options: Options,
        expires: u32,
        info: Payload,
    ) -> ChannelId {
        let own =
            self.own.filter(|&own| cx.node.hub.name(own) == name).and_then(|own| self.record(own));
        let membership =
            own.map_or_else(|| cx.node.hub.join(name, cx.id, cx.rosters), |own| own.membership);
        let options = (options | Options::LISTENING) - Options::ANNOUNCED;
        let mut subscription = Subscription { expires, options, ..Subscription::new(membership) };
        if own.is_some() && self.is_admitted() {
            subscription.listen_from(cx.node.hub.sequence(membership.channel));
        }
        self.store(subscription);
        if !info.is_empty() {
            self.rare_mut().channel_info.insert(membership.channel, info);
        }
        if options.contains(Options::PRESENT) {
            cx.node.engine.add_presence(name, self.client_info(cx, Some(membership.channel)));
        }
        membership.channel
    }

    pub(super) fn announce_join(&mut self, cx: &mut Context, channel: ChannelId) {
        let Some(mut subscription) = self.subscription(channel) else { return };
        subscription.options.insert(Options::ANNOUNCED);
        self.store(subscription);
        let info = Some(Box::new(self.client_info(cx, Some(channel))));
        let name = cx.node.hub.name(channel);
        announce(cx, &name, PushBody::Join(Visit { info }));
    }

    /// Stops listening, and returns the channel's name.
    pub(super) fn leave(&mut self, cx: &mut Context, subscription: Subscription) -> ChannelName {
        let channel = subscription.channel();
        let name = cx.node.hub.name(channel);
        if subscription.has(Options::PRESENT) {
            cx.node.engine.remove_presence(&name, &cx.client_id());
        }
        if subscription.has(Options::ANNOUNCED) {
            let info = Some(Box::new(self.client_info(cx, Some(channel))));
            announce(cx, &name, PushBody::Leave(Visit { info }));
        }
        if let Some(rare) = self.existing_rare_mut() {
            rare.channel_info.remove(&channel);
        }
        if Some(channel) == self.own {
            self.store(Subscription { options: Options::empty(), expires: 0, ..subscription });
        } else {
            cx.node.hub.leave(subscription.membership, cx.id, cx.rosters);
            let others = self.listed().iter().filter(|listed| listed.channel() != channel);
            self.general().subscriptions = others.copied().collect();
        }
        name
    }

    pub(super) fn leave_all(&mut self, cx: &mut Context) {
        for subscription in self.subscriptions().collect::<SmallVec<[_; 2]>>() {
            self.leave(cx, subscription);
        }
        if let Some(own) = self.own.and_then(|own| self.record(own)) {
            cx.node.hub.leave(own.membership, cx.id, cx.rosters);
            self.own = None;
        }
        if self.extras.is_some() {
            self.general().subscriptions = Box::default();
        }
    }

    /// Rewrites its entry in a channel's presence, after its info has changed.
    pub(super) fn update_presence(&self, cx: &Context, subscription: Subscription) {
        if subscription.has(Options::PRESENT) {
            let channel = subscription.channel();
            let info = self.client_info(cx, Some(channel));
            cx.node.engine.add_presence(&cx.node.hub.name(channel), info);
        }
    }

    /// What other clients are shown of this one.
    pub(super) fn client_info(&self, cx: &Context, channel: Option<ChannelId>) -> ClientInfo {
        let rare = self.rare();
        let chan_info =
            rare.zip(channel).and_then(|(rare, channel)| rare.channel_info.get(&channel));
        ClientInfo {
            user: self.user(cx).into(),
            client: cx.client_id(),
            conn_info: rare.map(|rare| rare.info.clone()).unwrap_or_default(),
            chan_info: chan_info.cloned().unwrap_or_default(),
        }
    }

    pub(super) fn record(&self, channel: ChannelId) -> Option<Subscription> {
        let listed = self.listed().iter().find(|listed| listed.channel() == channel).copied();
        listed.or_else(|| {
            let membership = Membership { channel, seat: Seat::DIRECT, since: 0 };
            let (position, options) = (self.own_position, self.own_options);
            (self.own == Some(channel)).then_some(Subscription {
                position,
                options,
                ..Subscription::new(membership)
            })
        })
    }

    fn is_plain_own(&self, membership: Membership) -> bool {
        Some(membership.channel) == self.own
            && membership.seat == Seat::DIRECT
            && membership.since == 0
    }

    pub(super) fn listed(&self) -> &[Subscription] {
        match self.extras.as_deref() {
            None => &[],
            Some(Extras::One(only)) => std::slice::from_ref(only),
            Some(Extras::General(general)) => &general.subscriptions,
        }
    }
}

/// Joins and leaves cannot be refused or made to wait, so they get only half of the room for events.
fn announce(cx: &mut Context, channel: &str, visit: PushBody) {
    cx.spend(work::of_fanout(cx.node.hub.members(channel)));
    match cx.node.hub.pending_bytes() < cx.settings.config.limits.pending_event_bytes / 2 {
        true => cx.node.engine.announce(channel, visit),
        false => _ = cx.node.metrics.announcements_dropped.inc(),
    }
}
