//! Following the stream's sequence numbers, which show two things that nobody is told of.
//!
//! A leader that dies may have stored an event and not sent it to the nodes. And a server that
//! crashes, or is restored from a copy, may lose its last messages and give their offsets out again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_nats::jetstream::stream::Stream;
use async_nats::{Message, header};
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::store::{JetStreamStore, RENEWALS};
use super::streams::found;
use crate::broker::Store;
use crate::link::SILENCE_MAX;

#[derive(Default)]
pub struct Progress {
    /// Every message up to this has come, or has been reported missing. `None` on a new connection.
    accounted_for: Option<u64>,
    /// The newest message that is known to have been in the stream, with its sequence.
    newest: Option<(u64, Bytes)>,
    /// Until the stream has shown that it still has `newest`, no later message takes its place.
    is_trusted: bool,
}

impl Progress {
    pub fn connect(&mut self) {
        (self.accounted_for, self.is_trusted) = (None, false);
    }

    pub fn doubt(&mut self) {
        self.is_trusted = false;
    }

    /// Returns whether any message up to `sequence` had not been accounted for.
    fn account_for(&mut self, sequence: u64) -> bool {
        let before = self.accounted_for.unwrap_or(sequence);
        self.accounted_for = Some(before.max(sequence));
        before < sequence
    }

    fn newest_sequence(&self) -> u64 {
        self.newest.as_ref().map_or(0, |newest| newest.0)
    }
}

impl JetStreamStore {
    /// Takes each message as it comes, and returns whether clients may have missed something.
    pub(super) fn shows_gap(&self, message: &Message) -> bool {
        let sequence = message.headers.as_ref().and_then(|it| it.get_last(header::NATS_SEQUENCE));
        let Some(sequence @ 1..) = sequence.and_then(|it| it.as_str().parse::<u64>().ok()) else {
            return false;
        };
        let mut progress = self.streams.progress.lock();
        let (has_skipped, is_old) =
            (progress.account_for(sequence - 1), sequence <= progress.newest_sequence());
        progress.account_for(sequence);
        if progress.is_trusted && !is_old {
            progress.newest = Some((sequence, message.payload.clone()));
        }
        drop(progress);
        let is_renewal = message.subject.rsplit('.').next() == Some(RENEWALS);
        if is_old || is_renewal {
            self.forget_cached();
        }
        has_skipped || is_renewal
    }

    /// Asks for the stream's last sequence again and again, so that a loss shows with no next event.
    pub(super) async fn keep_checking(self: Arc<Self>, report_gap: impl Fn()) {
        loop {
            let newest = self.streams.progress.lock().newest_sequence();
            let top = async {
                let known = self.known().await?;
                // The mark of a renewal goes with the messages before it, and nobody is told.
                ensure!(
                    known.renewal == 0 || known.renewal == self.renewal(&known.histories).await?
                );
                last_sequence(&known.histories).await
            };
            let top = timeout(SILENCE_MAX, top)
                .await
                .ok()
                .and_then(Result::ok)
                .filter(|&top| top >= newest);
            if top.is_none() {
                self.forget_cached();
            }
            sleep(CHECK_INTERVAL).await;
            if top.is_some_and(|top| self.streams.progress.lock().account_for(top)) {
                report_gap();
            }
        }
    }

    /// Renews all epochs if the stream has lost a message that this node has seen in it.
    pub(super) async fn renew_if_rolled_back(&self, stream: &Stream) -> Result<()> {
        let newest = self.streams.progress.lock().newest.clone();
        let top = last_sequence(stream).await?;
        self.streams.progress.lock().accounted_for.get_or_insert(top);
        if let Some((sequence, record)) = newest {
            // One that is not found has been pushed out by newer ones.
            let is_another = async || {
                anyhow::Ok(
                    found(stream.get_raw_message(sequence).await)?
                        .is_some_and(|it| it.payload != record),
                )
            };
            if top < sequence || is_another().await? {
                tracing::error!(
                    "JetStream has lost messages that it had stored; no client can resume across that"
                );
                self.streams.progress.lock().accounted_for = Some(top);
                self.renew_all_epochs().await?;
                self.streams.progress.lock().newest = None;
            }
        }
        self.streams.progress.lock().is_trusted = true;
        Ok(())
    }
}

async fn last_sequence(stream: &Stream) -> Result<u64> {
    let info = stream.get_info().await?;
    // A replica that is behind answers while there is no leader.
    ensure!(
        info.cluster.is_none_or(|cluster| cluster.leader.is_some()),
        "the stream has no leader"
    );
    Ok(info.state.last_sequence)
}

const CHECK_INTERVAL: Duration = Duration::from_millis(750);
