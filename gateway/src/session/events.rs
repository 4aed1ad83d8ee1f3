//! What a session makes of the events that the hub routes to it, and of those that never came.

use std::sync::Arc;

use super::flow::Flow;
use super::{Context, Effect, Options, Outcome, Session, State, Subscription};
use crate::hub::{Body, Event};
use crate::protocol::api::Control;
use crate::protocol::{Disconnect, Format, Position, Push, PushBody, Resync, Unsubscribe};

/// The answer of the fast path, which has no context and no effects.
#[derive(PartialEq)]
pub enum Verdict {
    Send,
    Skip,
    /// Call [`Session::handle_event`].
    Consider,
}

impl Session {
    /// Decides on an event, and counts it as given if it is to be sent.
    pub fn accept(&mut self, event: &Event) -> Verdict {
        let Body::Push(push) = &event.body else { return Verdict::Consider };
        let Some(mut subscription) = self.subscription_for(event) else { return Verdict::Skip };
        if self.state.contains(State::HOLDING) {
            return Verdict::Consider;
        }
        let Some(publication) = push.publication() else {
            return if subscription.has(Options::HEARS_VISITS) {
                Verdict::Send
            } else {
                Verdict::Skip
            };
        };
        if publication.offset == 0 || !subscription.has(Options::POSITIONED) {
            return Verdict::Send;
        }
        let (last, next) =
            (subscription.position, Position { offset: publication.offset, epoch: event.epoch });
        if last.epoch == next.epoch && next.offset <= last.offset {
            return Verdict::Skip;
        }
        // The epoch of a channel with no event yet may change, and nothing can have been missed.
        let follows =
            next.offset - 1 == last.offset && (last.epoch == next.epoch || last.offset == 0);
        if !follows && !subscription.has(Options::ADRIFT) {
            return Verdict::Consider;
        }
        subscription.position = next;
        subscription.options.remove(Options::ADRIFT);
        self.store(subscription);
        Verdict::Send
    }

    /// Takes a run of events that each [lead to](Event::leads_to) the next, if it would send them
    /// all. Otherwise nothing has changed, and they are to be offered one by one.
    pub fn accept_run(&mut self, first: &Event, last: &Event) -> bool {
        if self.accept(first) != Verdict::Send {
            return false;
        }
        let positioned =
            self.subscription(first.channel).filter(|found| found.has(Options::POSITIONED));
        if let Some((subscription, position)) =
            positioned.zip(last.position().filter(|at| at.offset > 0))
        {
            self.store(Subscription { position, ..subscription });
        }
        true
    }

    pub fn handle_event(&mut self, cx: &mut Context, event: &Arc<Event>) -> Outcome {
        match &event.body {
            Body::Order(order) if matches!(order.control, Control::Resync(_)) => {
                match self.subscription_for(event) {
                    Some(_) => self.run_in_turn(cx, |session, cx| session.tell_of_gap(cx, true)),
                    None => Ok(()),
                }
            }
            Body::Order(_) | Body::Inquiry(_) if !self.is_addressed_by(event) => Ok(()),
            Body::Order(order) => self.handle_order(cx, order),
            // Busy or not: a connection that is stuck is the one that is looked for.
            Body::Inquiry(inquiry) => {
                inquiry.answer(|| self.describe(cx));
                Ok(())
            }
            Body::Push(_) if self.state.contains(State::HOLDING) => {
                self.rare_mut().held.push(event.clone());
                Ok(())
            }
            Body::Push(_) => self.run(cx, |session, cx| session.pass_on(cx, event)),
        }
    }

    /// A fan-out has given up on getting `event` here. Returns whether the client is owed word of it.
    pub fn handle_skipped(&mut self, event: &Event) -> bool {
        let missed = self.subscription_for(event).is_some();
        self.state.set(State::SKIPPED, missed || self.state.contains(State::SKIPPED));
        missed
    }

    /// Whether there has been a gap that this client lived through and has not been told of.
    pub fn is_owed_resync(&self, gaps: u32) -> bool {
        self.own.is_some()
            && (self.state.contains(State::SKIPPED) || self.gaps_known != gaps as u16)
    }

    pub fn handle_gap(&mut self, cx: &mut Context) -> Outcome {
        let skipped = self.state.contains(State::SKIPPED);
        self.state.remove(State::SKIPPED);
        self.gaps_known = cx.node.hub.gaps() as u16;
        self.run_in_turn(cx, move |session, cx| session.tell_of_gap(cx, skipped))
    }

    pub(super) fn release_held(&mut self, cx: &mut Context) -> Flow {
        self.state.remove(State::HOLDING);
        let held = self.existing_rare_mut().map(|rare| std::mem::take(&mut rare.held));
        held.iter().flatten().try_for_each(|event| self.pass_on(cx, event))
    }

    /// Ends a subscription. An SDK makes only its own again, so the server's take the connection.
    pub(super) fn interrupt(
        &mut self,
        cx: &mut Context,
        subscription: Subscription,
        own: Unsubscribe,
        servers: Disconnect,
    ) -> Flow {
        if subscription.has(Options::SERVER_SIDE) {
            return Err(servers.into());
        }
        self.unsubscribe(cx, subscription, own);
        Ok(())
    }

    pub(super) fn unsubscribe(
        &mut self,
        cx: &mut Context,
        subscription: Subscription,
        reason: Unsubscribe,
    ) {
        let name = self.leave(cx, subscription);
        cx.push(Push::new(name, PushBody::Unsubscribe(reason)));
    }

    fn subscription_for(&self, event: &Event) -> Option<Subscription> {
        self.subscription(event.channel).filter(|found| found.was_listening_for(event))
    }

    /// Whether `event` was sent to this session's user while the session was there.
    fn is_addressed_by(&self, event: &Event) -> bool {
        self.own == Some(event.channel)
            && self.record(event.channel).is_some_and(|own| own.was_member_for(event))
    }

    fn pass_on(&mut self, cx: &mut Context, event: &Arc<Event>) -> Flow {
        let mut verdict = self.accept(event);
        if let Some(subscription) =
            self.subscription(event.channel).filter(|_| verdict == Verdict::Consider)
        {
            if cx.format != Format::Notify {
                return self.interrupt(
                    cx,
                    subscription,
                    Unsubscribe::insufficient_state(),
                    Disconnect::insufficient_state(),
                );
            }
            // A break in the bus changes every epoch, and is told of once.
            let gaps = cx.node.hub.gaps() as u16;
            resync(
                cx,
                if std::mem::replace(&mut self.gaps_known, gaps) == gaps {
                    "history"
                } else {
                    "bus"
                },
            );
            self.lose_positions();
            verdict = self.accept(event);
        }
        if verdict == Verdict::Send {
            cx.effects.extend(cx.has_marks().then(|| self.cursor(cx)).flatten().map(Effect::Mark));
            cx.effects.push(Effect::Event(event.clone()));
        }
        Ok(())
    }

    fn tell_of_gap(&mut self, cx: &mut Context, skipped: bool) -> Flow {
        // A subscription without a position never expected more of a broker than at most once.
        let affected = |found: &Subscription| skipped || found.has(Options::POSITIONED);
        let affected: Vec<_> = self.subscriptions().filter(affected).collect();
        if cx.format == Format::Notify
            || (cx.format == Format::Unidirectional && affected.is_empty())
        {
            resync(cx, if skipped { "overload" } else { "bus" });
            self.lose_positions();
            return Ok(());
        }
        cx.node.metrics.resyncs.inc_by(u64::from(!affected.is_empty()));
        affected.into_iter().try_for_each(|subscription| {
            self.interrupt(
                cx,
                subscription,
                Unsubscribe::insufficient_state(),
                Disconnect::insufficient_state(),
            )
        })
    }

    /// A client that has been told to read its state again takes up whichever event comes next. Its
    /// offsets stay, since an event from before them must still not be sent twice.
    fn lose_positions(&mut self) {
        for mut subscription in self.subscriptions().collect::<Vec<_>>() {
            subscription.options.set(Options::ADRIFT, subscription.has(Options::POSITIONED));
            self.store(subscription);
        }
    }
}

pub(super) fn resync(cx: &mut Context, reason: &str) {
    cx.node.metrics.resyncs.inc();
    cx.push(PushBody::Resync(Resync { reason: reason.into() }));
}
