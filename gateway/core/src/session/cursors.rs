//! Cursors, by which a client without WebSocket comes back to where it was.

use super::new_subscription::NewSubscription;
use super::{Context, CursorUse, Effect, Flags, Joined, Message, Resume, Session, Subscription};
use crate::{Cursor, Disconnect, Event, EventKind, GivenPosition};

impl Session {
    /// Where a client that is in stands, in each channel that has history.
    pub fn cursor(&self, cx: &Context) -> Option<Cursor> {
        let mut cursor = self.is_open().then(Cursor::default)?;
        // A client with rooms is told whether it has recovered all of them. So if it can recover any,
        // its cursor names the others too.
        let is_positioned = |found: &Subscription| found.has(Flags::POSITIONED);
        let names_all = cx.profile.has_rooms && self.subscriptions().any(|it| is_positioned(&it));
        for subscription in self.subscriptions().filter(|it| names_all || is_positioned(it)) {
            cursor.set(&cx.shared.hub.name(subscription.channel()), subscription.position);
        }
        Some(cursor)
    }

    /// The cursor from before the missed events of `made`, if each event is sent with a cursor.
    pub(super) fn cursor_before(&self, cx: &Context, made: &Joined) -> Option<Cursor> {
        let mut cursor =
            (cx.profile.cursor == CursorUse::WithEachEvent).then(|| self.cursor(cx))??;
        for (channel, result) in made {
            result.position.inspect(|position| cursor.move_to(channel, position.offset));
        }
        Some(cursor)
    }
}

/// Has `subscriptions` start from the client's cursor, and returns whether it names just these.
pub(super) fn apply_cursor(
    cx: &mut Context,
    cursor: Option<Cursor>,
    subscriptions: &mut [NewSubscription],
) -> Result<bool, Disconnect> {
    if cx.profile.cursor == CursorUse::BetweenPolls {
        if subscriptions.iter().any(|new| new.recovery.is_none()) {
            cx.effects.push(Effect::RefusePoll);
            return Err(Disconnect::not_available());
        }
        // Each poll is a session, but its client neither comes nor goes.
        subscriptions.iter_mut().for_each(|new| new.flags.remove(Flags::ANNOUNCED));
    }
    let Some(cursor) = cursor else { return Ok(false) };
    for new in &mut *subscriptions {
        // No history has the default position's epoch, so that channel is not recovered.
        let position = cursor.get(&new.channel).unwrap_or_default();
        let since = GivenPosition { offset: position.offset, epoch: position.epoch_text() };
        new.resume = Some(Resume { since, is_required: false });
    }
    let knows_all = subscriptions.iter().all(|new| cursor.get(&new.channel).is_some());
    Ok(knows_all && cursor.channels() == subscriptions.len())
}

/// Takes the missed publications out of the results, to be sent as ordinary events.
pub(super) fn take_missed(made: &mut Joined) -> Vec<Event> {
    let events = made.iter_mut().flat_map(|(channel, result)| {
        let kinds = result.missed.drain(..).map(EventKind::Publication);
        kinds.map(|kind| Event { channel: channel.as_str().into(), kind })
    });
    events.collect()
}

/// Sends each event with `cursor` as it stands after that event.
pub(super) fn send_with_cursor(cx: &mut Context, cursor: &mut Option<Cursor>, events: Vec<Event>) {
    for event in events {
        if let Some((cursor, publication)) = cursor.as_mut().zip(event.publication()) {
            cursor.move_to(&event.channel, publication.offset);
            cx.effects.push(Effect::Cursor(cursor.clone()));
        }
        cx.push(Message::Replayed(event.into()));
    }
}
