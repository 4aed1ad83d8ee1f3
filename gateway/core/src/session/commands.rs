//! A backend's commands for a user's connections.

use siphasher::sip::SipHasher13;

use super::join::Purpose;
use super::new_subscription::NewSubscription;
use super::sequence::{Input, Pending, PostedCommand};
use super::{Context, Ending, Expiry, Flags, Flow, Message, Resume, Session, Status, Subscription};
use crate::hub::Body;
use crate::{Action, Claims, Disconnect, Logout, UserCommand, throttled};

impl Session {
    pub(super) fn handle_command(&mut self, cx: &mut Context, command: &PostedCommand) -> Status {
        let UserCommand { client, session, action, .. } = &command.what;
        if client.as_ref().is_some_and(|client| *client != cx.client_id())
            || session.as_ref().is_some_and(|session| *session != cx.shared.ids.session(cx.id))
        {
            return Ok(());
        }
        match action {
            // A disconnect takes effect at once, even in a busy session.
            Action::Disconnect(logout) => self.log_out(cx, logout),
            _ => self.run_in_turn(cx, Input::Command(command.clone())),
        }
    }

    pub(super) fn carry_out(&mut self, cx: &mut Context, action: &Action) -> Flow {
        match action {
            _ if !self.is_open() => {}
            Action::Subscribe { channel, grant, since } => {
                let resume = since.clone().map(|since| Resume { since, is_required: false });
                return self.subscribe_by_command(cx, channel, grant, resume);
            }
            Action::Unsubscribe { channel } => {
                if let Some(found) = self.subscription_named(cx, channel)
                    && !(cx.profile.is_inbox && self.own == Some(found.channel()))
                {
                    self.take_undelivered_events(cx, found)?;
                    // A gap among those events has ended the subscription already.
                    let rest = self.subscription(found.channel());
                    rest.inspect(|&found| self.unsubscribe(cx, found, Ending::Asked));
                }
            }
            Action::Refresh { grant, is_expired } => {
                let expiry = Expiry::of(grant, cx.now()).ok().filter(|_| !is_expired);
                self.extend(cx, grant, expiry.ok_or_else(Disconnect::expired)?);
                cx.push(Message::Refreshed(cx.ttl(self.expiry)));
            }
            Action::Disconnect(logout) => self.log_out(cx, logout)?,
        }
        Ok(())
    }

    /// Fails if the identity has been revoked. The session must be in the hub by now, so that a
    /// revocation that is not here yet will find it there.
    pub(super) fn check_revocation(
        &mut self,
        cx: &mut Context,
        claims: &Claims,
        is_token: bool,
    ) -> Flow {
        // A client that came only to acknowledge events is not in the hub.
        if self.own.is_some() {
            self.set_aliases(cx, &claims.aliases);
        }
        if !cx.shared.revocations.is_complete() {
            let cause = "this node has yet to read the revocations";
            return Err(cx.refuse(&claims.user, Disconnect::internal_error(), cause));
        }
        if cx.shared.revocations.bars(claims, is_token, cx.now()) {
            let cause = "its session or token has been revoked";
            return Err(cx.refuse(&claims.user, Disconnect::invalid_token(), cause));
        }
        if !claims.sid.is_empty() {
            self.general().sid = digest(&claims.sid);
        }
        Ok(())
    }

    /// A command can arrive ahead of a large channel's earlier events, which go along a roster. So
    /// a session takes those itself, just before a command makes it leave.
    fn take_undelivered_events(&mut self, cx: &mut Context, subscription: Subscription) -> Flow {
        let slot = subscription.membership.roster_slot.filter(|_| self.pending().is_none());
        let owed = slot.map(|slot| cx.fanouts.owed(subscription.channel(), slot));
        let mut events = owed.iter().flatten().filter(|post| matches!(post.body, Body::Event(_)));
        events.try_for_each(|post| self.pass_on(cx, post))
    }

    fn log_out(&mut self, cx: &mut Context, logout: &Logout) -> Status {
        let is_spared = logout.except.contains(&cx.client_id());
        // Of two connections that each close the user's others, the one whose command is later stays.
        if let Some(Pending::OthersClosed { has_seen_own_command: has_seen @ false, .. }) =
            self.pending_mut()
            && logout.reason == Disconnect::connection_limit()
        {
            *has_seen = is_spared;
            return Ok(());
        }
        if is_spared || logout.sid.as_ref().is_some_and(|sid| digest(sid) != self.sid()) {
            return Ok(());
        }
        for subscription in self.subscriptions().collect::<Vec<_>>() {
            // The client must be given the backend's reason, whatever else is wrong.
            let _ = self.take_undelivered_events(cx, subscription);
        }
        Err(logout.reason.clone())
    }

    fn subscribe_by_command(
        &mut self,
        cx: &mut Context,
        channel: &str,
        grant: &Claims,
        resume: Option<Resume>,
    ) -> Flow {
        let Ok(expiry) = Expiry::of(grant, cx.now()) else { return Ok(()) };
        // Leaving and joining again would lose the events in between.
        if self.subscription_named(cx, channel).is_some() {
            self.extend_subscription(cx, channel, grant, expiry);
            return Ok(());
        }
        if self.subscriptions().count() >= cx.options.client.channel_limit {
            // The backend asked for this subscription, so the client is not at fault. It gets a
            // code after which it reconnects.
            let (user, client) = (self.user(cx), cx.client_id());
            throttled!(warn, user = &*user, %client, "cannot subscribe a client that is at client.channel_limit");
            return Err(Disconnect::insufficient_state().into());
        }
        let new = NewSubscription::server_side(cx, channel.into(), grant.clone(), Flags::empty())?;
        self.join(cx, vec![new.resuming(resume)], Purpose::Unasked)
    }
}

/// A hash of the site's session id. It need only be unique for one user, and is never zero.
fn digest(sid: &str) -> u64 {
    SipHasher13::new().hash(sid.as_bytes()).max(1)
}
