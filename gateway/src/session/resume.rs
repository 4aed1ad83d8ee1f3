//! Cursors, by which a client without WebSocket comes back to where it was.

use super::attach::{Attached, Joining};
use super::{Context, Effect, Options, Session};
use crate::protocol::{Cursor, Disconnect, Framing, Position, Push, SubscribeRequest};

pub const POLL_NEEDS_HISTORY: &str =
    "polling needs history_size and history_ttl on each of the client's channels";

impl Session {
    /// Where a client that is in stands, in each channel that has history.
    pub fn cursor(&self, cx: &Context) -> Option<Cursor> {
        let mut cursor = self.is_admitted().then(Cursor::default)?;
        for subscription in self.subscriptions().filter(|found| found.has(Options::POSITIONED)) {
            cursor.set(&cx.node.hub.name(subscription.channel()), subscription.position);
        }
        Some(cursor)
    }

    /// Has `joinings` start from the request's cursor, and returns whether it knew them all.
    pub(super) fn apply_cursor(
        &mut self,
        cx: &Context,
        joinings: &mut [Joining],
    ) -> Result<bool, Disconnect> {
        if cx.framing == Framing::Poll {
            if joinings.iter().any(|joining| joining.recovery.is_none()) {
                return Err(Disconnect {
                    reason: POLL_NEEDS_HISTORY.into(),
                    ..Disconnect::not_available()
                });
            }
            // Each poll is a session, but its client neither comes nor goes.
            joinings.iter_mut().for_each(|joining| joining.options.remove(Options::ANNOUNCED));
        }
        let Some(cursor) = self.existing_rare_mut().and_then(|rare| rare.cursor.take()) else {
            return Ok(false);
        };
        let mut knew_all = true;
        for joining in joinings {
            // No stream has the default position's epoch, so that channel is reported as not recovered.
            let position = cursor.get(&joining.channel);
            knew_all &= position.is_some();
            let position: Position = position.unwrap_or_default();
            let (epoch, offset) = (position.epoch_text(), position.offset);
            joining.resume = Some(Box::new(SubscribeRequest {
                recover: true,
                epoch,
                offset,
                ..SubscribeRequest::default()
            }));
        }
        Ok(knew_all)
    }

    /// The cursor from before the publications in `attached`, for a client whose messages have one.
    pub(super) fn cursor_before(&self, cx: &Context, attached: &Attached) -> Option<Cursor> {
        let mut cursor = cx.has_marks().then(|| self.cursor(cx))??;
        attached.iter().for_each(|(channel, result)| cursor.move_to(channel, result.offset));
        Some(cursor)
    }
}

/// Sends a push, marked with `cursor` as it stands after it.
pub(super) fn push_marked(cx: &mut Context, cursor: &mut Option<Cursor>, push: Push) {
    if let Some(cursor) = cursor {
        push.publication().inspect(|publication| cursor.move_to(&push.channel, publication.offset));
        cx.effects.push(Effect::Mark(cursor.clone()));
    }
    cx.push(push);
}
