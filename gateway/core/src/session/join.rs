//! Joining channels so that what is replayed and what follows live form one unbroken run.
//!
//! The session joins first and holds back what arrives. Then it reads where each history stands,
//! answers the client, and lets the held events through, less those that the reading covered.

use std::sync::Arc;

use super::admit::Greeting;
use super::cursors::{send_with_cursor, take_missed};
use super::new_subscription::NewSubscription;
use super::sequence::Pending;
use super::{Call, ChannelPage, Context, Effect, Flags, Flow, Joined, Message, PagesRead, Session};
use crate::Error;
use crate::hub::{ChannelId, Post};

/// Subscriptions that are made, and wait to learn their positions.
pub struct Join {
    subscriptions: Vec<(ChannelId, NewSubscription)>,
    purpose: Purpose,
    /// The events that have come meanwhile.
    pub held: Vec<Arc<Post>>,
}

/// Why channels are joined, which decides how the client is told.
pub enum Purpose {
    Admit(Greeting),
    /// The client asked for the one channel.
    Subscribe,
    /// The backend, or a new token, added them.
    Unasked,
}

impl Session {
    /// Makes all of the subscriptions, or none, and tells the client.
    pub(super) fn join(
        &mut self,
        cx: &mut Context,
        all: Vec<NewSubscription>,
        purpose: Purpose,
    ) -> Flow {
        let listening = all.into_iter().map(|new| (self.listen(cx, &new), new));
        let join = Join { subscriptions: listening.collect(), purpose, held: Vec::new() };
        let limit = cx.options.client.recovery_max_publication_limit;
        let reads: Vec<_> =
            join.subscriptions.iter().filter_map(|(id, new)| new.read(*id, limit)).collect();
        if reads.is_empty() {
            return self.finish_join(cx, join, Ok(Default::default()));
        }
        let call = Call::ReadPositions(reads, replay_bytes_max(cx));
        self.call(cx, call, Pending::Positions(join.into()))
    }

    pub(super) fn finish_join(
        &mut self,
        cx: &mut Context,
        mut join: Join,
        read: PagesRead,
    ) -> Flow {
        let made = read
            .and_then(|(pages, memory)| Ok((self.take_positions(cx, &mut join, pages)?, memory)));
        let Join { subscriptions, purpose, held } = join;
        let told = match (made, purpose) {
            (Ok((made, reservation)), purpose) => {
                self.tell_of_join(cx, purpose, made);
                cx.hold_until_sent(reservation);
                Ok(())
            }
            (Err(error), Purpose::Admit(_)) => {
                self.leave_all(cx);
                Err(error)
            }
            (Err(error), _) => {
                for (channel, _) in &subscriptions {
                    self.subscription(*channel).map(|subscription| self.leave(cx, subscription));
                }
                Err(error)
            }
        };
        held.iter().try_for_each(|post| self.pass_on(cx, post))?;
        let announced =
            subscriptions.iter().filter(|(_, new)| new.flags.contains(Flags::ANNOUNCED));
        announced.for_each(|(channel, _)| self.announce_join(cx, *channel));
        Ok(told?)
    }

    fn tell_of_join(&mut self, cx: &mut Context, purpose: Purpose, mut made: Joined) {
        match purpose {
            Purpose::Admit(greeting) => self.greet(cx, greeting, made),
            Purpose::Subscribe => {
                let (channel, mut result) = made.remove(0);
                // Where the backend extends the grant, the client has nothing to renew.
                let namespace = cx.options.namespace(&channel);
                result.ttl.take_if(|_| namespace.is_ok_and(|it| it.sub_refresh_proxy_enabled));
                let _ = cx.reply(Message::Subscribed(channel, result.into()));
            }
            Purpose::Unasked => {
                let (mut cursor, missed) = (self.cursor_before(cx, &made), take_missed(&mut made));
                for (channel, result) in made {
                    cx.effects.extend(
                        cursor.clone().filter(|_| cx.profile.has_rooms).map(Effect::Cursor),
                    );
                    cx.push(Message::Subscribed(channel, result.into()));
                }
                send_with_cursor(cx, &mut cursor, missed);
            }
        }
    }

    /// Gives each subscription its position, and returns what the client is to be told.
    fn take_positions(
        &mut self,
        cx: &Context,
        join: &mut Join,
        pages: Vec<ChannelPage>,
    ) -> Result<Joined, Error> {
        let (mut pages, mut room) = (pages.into_iter(), replay_bytes_max(cx));
        let result = |(channel, new): &mut (ChannelId, NewSubscription)| {
            let read = new.flags.contains(Flags::POSITIONED).then(|| pages.next()).flatten();
            if let Some(read) = &read {
                self.take_position(*channel, read, &mut join.held);
            }
            let mut result =
                new.result(cx.ttl(new.expiry), read.map(|read| read.page), &mut room)?;
            result.missed.retain(|publication| !self.is_excepted(cx, &publication.except));
            Ok((std::mem::take(&mut new.channel), result))
        };
        join.subscriptions.iter_mut().map(result).collect()
    }

    fn take_position(&mut self, channel: ChannelId, read: &ChannelPage, held: &mut Vec<Arc<Post>>) {
        let Some(mut subscription) = self.subscription(channel) else { return };
        subscription.position = read.page.top;
        // An empty history's first event may be of any epoch. An event from a history that was
        // forgotten before the reading would pass for that first event, so it is left out.
        if read.page.top.offset == 0 {
            held.retain(|post| post.channel != channel || post.sequence >= read.sequence);
            // Events that go by a roster may still arrive after the reading. Direct ones have come.
            if subscription.membership.roster_slot.is_some() {
                subscription.listen_from(read.sequence);
            }
        }
        self.store(subscription);
    }
}

/// How many bytes may be replayed, short of making the client count as slow.
fn replay_bytes_max(cx: &Context) -> usize {
    cx.options.client.queue_max_size / 2
}
