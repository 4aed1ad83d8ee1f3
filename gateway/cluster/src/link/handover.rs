//! The steps of an [overlap](super::overlap), each with the round trip that puts it in order.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Link, SILENCE_MAX, Signal};

impl Link {
    /// For the next process, since the configured servers may be gone by now.
    pub fn announced_servers(&self) -> Vec<String> {
        self.broker.announced_servers().map(|servers| servers.lock().clone()).unwrap_or_default()
    }

    pub fn set_announced_servers(&self, announced: &[String]) {
        self.broker.announced_servers().inspect(|servers| *servers.lock() = announced.into());
    }

    /// Step 1: discards what the broker sends. The new process calls this before it starts the
    /// link, and the old process calls it once it has been replaced.
    pub fn discard(&self) {
        self.overlap.lock().discard();
    }

    /// Ends step 1, and returns whether the link came up in time.
    pub async fn await_connection(&self) -> bool {
        let is_up = async {
            while !self.has_met_nodes().await {
                sleep(LINK_CHECK_INTERVAL).await;
            }
            self.overlap.lock().count();
        };
        timeout(SILENCE_MAX, is_up).await.is_ok()
    }

    /// Step 2: the old process starts to count the messages that it consumes.
    pub async fn count(&self) {
        if self.round_trip().await {
            self.overlap.lock().count();
        }
    }

    /// Step 3: the new process starts to keep the messages that come.
    pub async fn keep(&self) {
        self.round_trip().await;
        self.overlap.lock().hold();
    }

    /// Comes before step 4. On a cluster, it shows whether this process has missed anything.
    pub async fn hear_everyone(&self) {
        self.heartbeats.lock().ask_for_replies();
        let has_heard =
            self.round_trip().await && async { self.await_nodes(&self.up()?).await }.await.is_ok();
        // What the replies list may still be on its way.
        let is_sure = async {
            while !self.heartbeats.lock().is_sure() {
                sleep(LINK_CHECK_INTERVAL).await;
            }
        };
        if !has_heard || timeout(DOUBT_WAIT_MAX, is_sure).await.is_err() {
            self.overlap.lock().lose_count();
        }
    }

    /// Makes sure that all that was published until now has arrived. Without that, counts are void.
    async fn round_trip(&self) -> bool {
        sleep(SKEW_MAX).await;
        let answered = self.probe().await;
        if !answered {
            self.overlap.lock().lose_count();
        }
        answered
    }

    /// Step 4. Completes once all that got through has been carried out, and returns its digests.
    pub async fn stop_consuming(&self) -> Option<Vec<u64>> {
        self.overlap.lock().hold();
        self.queue.done().await;
        self.overlap.lock().counted()
    }

    /// Undoes steps 2 and 4.
    pub fn consume_again(&self) {
        let held = self.overlap.lock().reopen();
        self.pass_all(held);
    }

    /// Step 5: the new process delivers what it kept, except the messages with the digests in
    /// `consumed`. With `None`, the old process's count is unknown, and clients are told of a gap.
    pub fn take_over(&self, consumed: Option<Vec<u64>>) {
        let held = self.overlap.lock().take_over(consumed);
        self.pass_all(held);
    }

    /// Ends step 5. What the old process consumed was published before it stopped.
    pub async fn end_overlap(&self) {
        sleep(SKEW_MAX).await;
        self.probe().await;
        self.overlap.lock().forget_repeats();
    }

    async fn probe(&self) -> bool {
        let Ok(up) = self.up() else { return false };
        matches!(timeout(SILENCE_MAX, up.connection.probe()).await, Ok(Ok(())))
    }

    fn pass_all(&self, signals: Vec<Signal>) {
        signals.into_iter().for_each(|signal| self.pass(signal));
    }
}

/// The two processes may be on different servers of a cluster, where a round trip says nothing of
/// messages between the servers. This is many times what those take within a data centre.
const SKEW_MAX: Duration = Duration::from_millis(25);
const DOUBT_WAIT_MAX: Duration = Duration::from_millis(500);
const LINK_CHECK_INTERVAL: Duration = Duration::from_millis(5);
