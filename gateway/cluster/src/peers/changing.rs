//! The channels that a subscribe or an unsubscribe is under way for.
//!
//! Reactors carry those commands out a moment after the receiver has passed them on. An event that
//! follows at once, as in a backlog, would still find the old members. So it waits for them.

use std::collections::BTreeMap;
use std::time::Duration;

use doorbell_core::{Error, Report};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::timeout;

type Work = BoxFuture<'static, Result<Report, Error>>;

/// For each channel, how many commands are under way.
#[derive(Clone, Default)]
pub struct ChangingChannels(watch::Sender<BTreeMap<String, usize>>);

impl ChangingChannels {
    /// Counts a command for `channel` until its `work` is done, whether or not anyone awaits that.
    pub fn track(&self, channel: String, work: Work) -> Work {
        self.0.send_modify(|all| *all.entry(channel.clone()).or_default() += 1);
        let all = self.0.clone();
        let task = tokio::spawn(async move {
            let result = work.await;
            all.send_modify(|all| {
                if let Some(count @ 2..) = all.remove(&channel) {
                    all.insert(channel, count - 1);
                }
            });
            result
        });
        task.map(|joined| joined.map_err(|error| Error::internal().because(error))?).boxed()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Completes when an event may go to `channel`.
    pub async fn settle(&self, channel: &str) {
        if self.0.borrow().contains_key(channel) {
            let mut all = self.0.subscribe();
            let has_settled =
                timeout(WAIT_MAX, all.wait_for(|all| !all.contains_key(channel))).await.is_ok();
            self.0.send_if_modified(|all| !has_settled && all.remove(channel).is_some());
        }
    }
}

/// Every other event waits too, so a busy connection is not waited for longer.
const WAIT_MAX: Duration = Duration::from_millis(250);
