//! Reading many messages of the stream in one round trip.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::StatusCode;
use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use doorbell_core::{Query, Retention};
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::sleep;

use super::chain::{self, Last};
use super::store::JetStreamStore;
use crate::broker::HUNG_UP;
use crate::record;

/// The events that a query selects, as a channel's messages go by, oldest first.
struct Selection {
    first_offset: u64,
    last_offset: u64,
    query: Query,
    records: Vec<Bytes>,
    bytes: usize,
    /// The sequence of the last message that went by.
    sequence: u64,
}

impl JetStreamStore {
    /// The records that `query` selects from the history that ends with `last`, unless they are too
    /// large.
    pub(super) async fn replay(
        &self,
        subject: &str,
        last: &Last,
        retention: Retention,
        query: Query,
    ) -> Result<Option<Vec<Bytes>>> {
        let top = last.position.offset;
        let kept = retention.size.min(top as usize);
        let wanted = query.select(kept, top);
        let Some(end) = last.living(retention.ttl).filter(|_| !wanted.is_empty()) else {
            return Ok(Some(Vec::new()));
        };
        let offset_of = |index: usize| top - kept as u64 + index as u64 + 1;
        // The history may start later than its size allows, and a forward reading then does too.
        let (first_offset, last_offset) =
            (offset_of(wanted.start), if query.reverse { offset_of(wanted.end - 1) } else { top });
        let mut selection = Selection {
            first_offset,
            last_offset,
            query,
            records: Vec::new(),
            bytes: 0,
            sequence: 0,
        };

        let (start, before_end) =
            (last.sequence_before(first_offset), chain::previous(end).unwrap_or(0));
        let mut next = start;
        while next <= before_end && before_end > 0 {
            // Without a known start, a later message may yet show that the history began after these.
            if start > 0 && selection.is_done() {
                return Ok(selection.into_records());
            }
            let batch = self.read_batch(next, Some(subject)).await?;
            match batch.last() {
                Some(newest) => next = newest.sequence + 1,
                // Any replica may answer, and this one is behind.
                None => sleep(REPLICA_WAIT).await,
            }
            for message in batch.iter().filter(|message| message.sequence < end.sequence) {
                selection.add(message)?;
            }
        }
        selection.add(end)?;
        Ok(selection.into_records())
    }

    /// The next messages from the sequence `start` on, of one subject or of all.
    pub(super) async fn read_batch(
        &self,
        start: u64,
        subject: Option<&str>,
    ) -> Result<Vec<StreamMessage>> {
        let request = json!({"seq": start.max(1), "next_by_subj": subject, "batch": BATCH_MESSAGES, "max_bytes": BATCH_BYTES});
        let (api, inbox) = (
            format!("$JS.API.DIRECT.GET.{}", self.streams.histories.name),
            self.client.new_inbox(),
        );
        let mut answers = self.client.subscribe(inbox.clone()).await?;
        self.client.publish_with_reply(api, inbox, request.to_string().into()).await?;
        let mut batch = Vec::new();
        loop {
            let answer = answers.next().await.context(HUNG_UP)?;
            match answer.status {
                None => batch.push(answer.try_into()?),
                Some(status) if status.is_success() || status == StatusCode::NOT_FOUND => {
                    return Ok(batch);
                }
                Some(status) => bail!(
                    "cannot read the stream: {status} {}",
                    answer.description.unwrap_or_default()
                ),
            }
        }
    }
}

impl Selection {
    fn add(&mut self, message: &StreamMessage) -> Result<()> {
        if chain::previous(message) != Some(std::mem::replace(&mut self.sequence, message.sequence))
        {
            (self.records, self.bytes) = (Vec::new(), 0);
        }
        let offset = record::split(&message.payload)?.0.offset;
        if chain::is_event(message)
            && (self.first_offset..=self.last_offset).contains(&offset)
            && !self.is_done()
        {
            self.bytes += message.payload.len();
            self.records.push(message.payload.clone());
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.records.len() >= self.query.limit || self.bytes > self.query.bytes_max
    }

    fn into_records(self) -> Option<Vec<Bytes>> {
        (self.bytes <= self.query.bytes_max).then_some(self.records)
    }
}

const BATCH_MESSAGES: usize = 1024;
/// All the readings under way must stay well below the 64 MB at which NATS drops a slow client.
const BATCH_BYTES: usize = 256 * 1024;
const REPLICA_WAIT: Duration = Duration::from_millis(10);
