//! Removing a history's events once they have expired.
//!
//! The stream keeps every message for as long as a position must live, which is far longer. So the
//! nodes walk through it, one `history_ttl` behind its end. Where a message is still its channel's
//! last by then, they put a mark in the place of the channel's events. Any node may do that at any
//! time. They share a note of how far the walk has come, so they seldom do the same work twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::message::StreamMessage;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::chain::{self, Last};
use super::store::{JetStreamStore, Known};
use super::streams::found;

impl JetStreamStore {
    pub(super) async fn keep_sweeping(self: Arc<Self>) {
        let Some(shortest) = self.streams.ttls.first() else { return };
        let interval = (*shortest / 4).clamp(INTERVAL_MIN, INTERVAL_MAX);
        loop {
            sleep(interval.mul_f64(0.5 + fastrand::f64())).await;
            for &ttl in &self.streams.ttls {
                // A broker that fails is reported by the calls that someone waits for.
                while let Ok(Ok(true)) = timeout(BATCH_TIME_MAX, self.sweep_batch(ttl)).await {}
            }
        }
    }

    /// Takes the walk for the histories of one `ttl` a batch further, and returns whether it could.
    async fn sweep_batch(&self, ttl: Duration) -> Result<bool> {
        let (known, is_longest) = (&self.known().await?, self.streams.ttls.last() == Some(&ttl));
        // The numbers start again in a stream that is made anew, and all epochs are then renewed.
        let subject =
            self.streams.subject("keys", &format!("swept-{}-{}", ttl.as_millis(), known.renewal));
        let note = found(known.keys.get_last_raw_message_by_subject(&subject).await)?;
        let start = note.as_ref().and_then(|note| str::from_utf8(&note.payload).ok()?.parse().ok());
        let (mut next, mut expired) = (start.unwrap_or(0), HashMap::new());
        for message in self.read_batch(next, None).await? {
            // The walk for the longest TTL also takes the messages that state no TTL, or a longer
            // one than any namespace now has.
            let own_ttl = chain::ttl(&message).or(is_longest.then_some(ttl));
            let own_ttl = own_ttl.filter(|&own| own <= ttl || is_longest);
            if chain::age(&message) < ttl.max(own_ttl.unwrap_or(ttl)) {
                break;
            }
            next = message.sequence + 1;
            expired.insert(message.subject.to_string(), own_ttl.map(|_| message));
        }
        let removals: Vec<_> = expired
            .into_values()
            .flatten()
            .filter(chain::has_history)
            .map(|it| self.remove(known, it))
            .collect();
        stream::iter(removals).buffer_unordered(REMOVALS_AT_ONCE).try_collect::<()>().await?;

        let has_moved = next > start.unwrap_or(0);
        if !has_moved && note.as_ref().is_none_or(|note| chain::age(note) < NOTE_RENEWAL) {
            return Ok(false);
        }
        let mut headers = HeaderMap::new();
        headers.insert(
            NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
            note.map_or(0, |note| note.sequence).to_string(),
        );
        Ok(self.write(&subject, headers, next.to_string().into()).await?.is_some() && has_moved)
    }

    /// Removes the events of a channel, unless a message has come after this one.
    async fn remove(&self, known: &Known, message: StreamMessage) -> Result<()> {
        let subject = message.subject.to_string();
        let last = Last::new(Some(message), known.renewal)?;
        self.mark(&subject, &last, last.position, None).await.map(drop)
    }
}

const INTERVAL_MIN: Duration = Duration::from_secs(1);
const INTERVAL_MAX: Duration = Duration::from_secs(20);
const BATCH_TIME_MAX: Duration = Duration::from_secs(30);
/// The stream of keys forgets a note after five minutes, and the walk would then start again.
const NOTE_RENEWAL: Duration = Duration::from_secs(60);
const REMOVALS_AT_ONCE: usize = 16;
