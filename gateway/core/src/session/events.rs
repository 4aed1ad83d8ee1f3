//! What a session makes of the events that the hub routes to it.

use std::sync::Arc;

use super::gaps::GapsTold;
use super::sequence::{Input, Pending};
use super::{
    Context, CursorUse, Effect, Ending, Flags, Flow, GapCause, GapPolicy, Message, Session, Status,
    Subscription, View,
};
use crate::hub::{Body, ChannelId, Membership, Post};
use crate::journal::{Entry, Kind};
use crate::rooms::Except;
use crate::{Disconnect, Position};

/// What to do with a post, as decided by [`Session::accept`]. That is the fast path, which needs no
/// [`Context`] and adds no effects.
#[derive(PartialEq)]
pub enum Verdict {
    Send,
    Skip,
    /// Call [`Session::handle_post`].
    Consider,
}

impl Session {
    /// Decides on a post, and counts it as given if it is to be sent.
    pub fn accept(&mut self, post: &Post) -> Verdict {
        // Three cases need a `Context`: a session check depends on the time, a delta on the
        // options, and an exception on the channels' names.
        let is_slow = self.site().is_some()
            || post.has_exceptions()
            || matches!(self.view(post.channel), Some(View::Deltas(_)));
        if is_slow { Verdict::Consider } else { self.take_next(post) }
    }

    /// As [`accept`](Self::accept), for a post that the client may be shown.
    pub(super) fn take_next(&mut self, post: &Post) -> Verdict {
        let verdict = self.advance(post);
        let view = self.view(post.channel).filter(|_| verdict == Verdict::Send);
        let is_hidden = view.zip(post.body.publication()).is_some_and(|(view, it)| !view.shows(it));
        if is_hidden { Verdict::Skip } else { verdict }
    }

    /// Moves the subscription's position on to `post`, if that is what comes next.
    fn advance(&mut self, post: &Post) -> Verdict {
        let Body::Event(event) = &post.body else { return Verdict::Consider };
        let Some(mut subscription) = self.subscription_for(post) else { return Verdict::Skip };
        if matches!(self.pending(), Some(Pending::Positions(_))) {
            return Verdict::Consider;
        }
        let Some(publication) = event.publication() else {
            let hears_joins = subscription.has(Flags::HEARS_JOINS);
            return if hears_joins { Verdict::Send } else { Verdict::Skip };
        };
        if publication.offset == 0 || !subscription.has(Flags::POSITIONED) {
            return Verdict::Send;
        }
        let (last, next) =
            (subscription.position, Position { offset: publication.offset, epoch: post.epoch });
        if last.epoch == next.epoch && next.offset <= last.offset {
            return Verdict::Skip;
        }
        // An event of a new epoch shows no gap in two cases. Either the channel had no event before
        // it. Or the client has been told of a gap already, and the history either counts on or
        // starts again at 1.
        let is_next = next.offset - 1 == last.offset;
        let follows = match last.epoch == next.epoch {
            true => is_next,
            false if subscription.has(Flags::TOLD_OF_GAP) => is_next || next.offset == 1,
            false => is_next && last.offset == 0,
        };
        if !follows {
            return Verdict::Consider;
        }
        subscription.position = next;
        subscription.flags.remove(Flags::TOLD_OF_GAP);
        self.store(subscription);
        Verdict::Send
    }

    /// Takes a run of events that each [lead to](Post::leads_to) the next, if it would send them
    /// all. Otherwise nothing has changed, and they are to be offered one by one.
    pub fn accept_run(&mut self, first: &Post, last: &Post) -> bool {
        if self.view(first.channel).is_some() || self.accept(first) != Verdict::Send {
            return false;
        }
        let positioned = self.subscription(first.channel).filter(|it| it.has(Flags::POSITIONED));
        let position = last.position().filter(|at| at.offset > 0);
        if let Some((subscription, position)) = positioned.zip(position) {
            self.store(Subscription { position, ..subscription });
        }
        true
    }

    pub fn handle_post(&mut self, cx: &mut Context, post: &Arc<Post>) -> Status {
        match &post.body {
            Body::Resync if self.subscription_for(post).is_none() => {}
            Body::Resync => return self.run_in_turn(cx, Input::Gap(GapCause::Overload)),
            Body::Command(command) if let Some(room) = &command.what.room => {
                let is_member = cx.profile.has_rooms && self.subscription_for(post).is_some();
                if is_member && !self.is_excepted(cx, &room.except) {
                    return self.handle_command(cx, command);
                }
            }
            Body::Command(_) | Body::Lookup(_) | Body::Receipts(_)
                if !self.is_addressed_by(post) => {}
            Body::Command(command) => return self.handle_command(cx, command),
            // Even while busy: a connection that is stuck is the one that is looked for.
            Body::Lookup(lookup) => lookup.what.answer(|| self.describe(cx)),
            Body::Receipts(events) => self.acknowledge(cx, events.what.clone()),
            Body::Event(_) if let Some(Pending::Positions(join)) = self.pending_mut() => {
                join.held.push(post.clone())
            }
            Body::Event(_) => {
                let flow = self.pass_on(cx, post);
                return self.conclude(cx, flow);
            }
        }
        Ok(())
    }

    /// Ends a subscription that cannot go on. A client makes only its own subscriptions again, so
    /// for one of the server's the whole connection is ended.
    pub(super) fn interrupt(&mut self, cx: &mut Context, ended: Subscription, why: Ending) -> Flow {
        match why {
            _ if !ended.has(Flags::SERVER_SIDE) => self.unsubscribe(cx, ended, why),
            Ending::Expired => Err(Disconnect::subscription_expired())?,
            _ => Err(Disconnect::insufficient_state())?,
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, cx: &mut Context, ended: Subscription, why: Ending) {
        let name = self.leave(cx, ended);
        if matches!(why, Ending::Gap) {
            let reason = "the client has to subscribe again, since it may have missed events";
            self.note(cx, || Entry::new(Kind::Resync).because(0, reason).in_channel(&name));
        }
        cx.push(Message::Unsubscribed(name.into(), why));
    }

    pub(super) fn pass_on(&mut self, cx: &mut Context, post: &Arc<Post>) -> Flow {
        if self.must_queue(cx, post) {
            return Ok(self.enqueue(Input::Event(post.clone()))?);
        }
        self.write_event(cx, post)
    }

    pub(super) fn write_event(&mut self, cx: &mut Context, post: &Arc<Post>) -> Flow {
        let mut verdict = self.take_next(post);
        let has_gap = verdict == Verdict::Consider;
        if let Some(subscription) = self.subscription(post.channel).filter(|_| has_gap) {
            if cx.profile.on_gap != GapPolicy::Resync {
                return self.interrupt(cx, subscription, Ending::Gap);
            }
            // A break in the bus changes every channel's epoch. Marking the hub's gaps as told
            // keeps the client from being told of the same break twice.
            let (gaps, told) = (cx.shared.hub.gaps(), self.gaps_told);
            self.gaps_told = GapsTold::all(gaps).with_skip(told.was_skipped());
            self.resync(
                cx,
                if told.lacks_one_of(gaps) { GapCause::Broker } else { GapCause::History },
            );
            if let Some(next) = post.position() {
                let position = Position { offset: next.offset - 1, ..next };
                self.store(Subscription { position, ..subscription });
            }
            self.expect_new_epochs();
            verdict = self.take_next(post);
        }
        let is_excepted =
            || post.body.publication().is_some_and(|it| self.is_excepted(cx, &it.except));
        if verdict == Verdict::Send && !is_excepted() {
            if cx.profile.cursor == CursorUse::WithEachEvent {
                cx.effects.extend(self.cursor(cx).map(Effect::Cursor));
            }
            let form = self.take_form(cx, post);
            cx.effects.push(Effect::Event(post.clone(), form));
        }
        Ok(())
    }

    pub(super) fn subscription_for(&self, post: &Post) -> Option<Subscription> {
        match post.channel {
            channel @ ChannelId::UNJOINED => {
                let membership = Membership { channel, roster_slot: None, since: 0 };
                self.is_open().then(|| Subscription::new(membership))
            }
            channel => self.subscription(channel).filter(|found| found.was_listening_for(post)),
        }
    }

    /// Whether the session is in one of the rooms that are left out.
    pub(super) fn is_excepted(&self, cx: &Context, except: &Except) -> bool {
        let mut names = self.subscriptions().map(|found| cx.shared.hub.name(found.channel()));
        !except.is_empty() && (names.any(|name| except.has(&name)) || except.has(&cx.client_id()))
    }

    /// Whether `post` was sent to this session's user or alias while the session was there.
    fn is_addressed_by(&self, post: &Post) -> bool {
        let found = self.record(post.channel).filter(|found| found.was_member_for(post));
        found.is_some_and(|found| self.own == Some(post.channel) || self.is_alias(&found))
    }
}
