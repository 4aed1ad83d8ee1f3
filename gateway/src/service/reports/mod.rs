//! Getting reports to the backend, and keeping them until then. The cluster decides what they say.

mod endpoint;
mod file;

use std::sync::Arc;
use std::time::Duration;

use doorbell_cluster::reports::Reports;
use doorbell_core::options::{Current, Options};
use doorbell_core::{Error, Publish, Published};
pub use endpoint::signing_key;
use file::SavedReports;
use tokio::sync::{Notify, OwnedRwLockWriteGuard, RwLock};
use tokio::time::{sleep, timeout};

use super::{Backend, Folder};

pub struct Reporter {
    pub reports: Arc<Reports>,
    options: Current<Options>,
    backend: Arc<Backend>,
    file: SavedReports,
    options_changed: Notify,
    /// Held for reading through each call to the backend.
    sending: Arc<RwLock<()>>,
    /// Held for reading while a tick decides.
    ticking: Arc<RwLock<()>>,
}

/// Some of the reporter's work stands still until this is dropped.
pub type Pause = Option<OwnedRwLockWriteGuard<()>>;

impl Reporter {
    pub fn new(
        reports: Arc<Reports>,
        options: Current<Options>,
        backend: Arc<Backend>,
        folder: Folder,
    ) -> Self {
        let (options_changed, sending, ticking) = Default::default();
        let file = SavedReports::new(folder, reports.clone(), options.clone());
        Self { reports, options, backend, file, options_changed, sending, ticking }
    }

    /// Reads what was left when the node last stopped. It blocks, and so is only for the start.
    pub fn load(&self) -> anyhow::Result<()> {
        self.file.load()
    }

    /// Decides, saves and sends, until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let tick = async {
            loop {
                while !self.reports.is_on() {
                    self.options_changed.notified().await;
                }
                let ticking = self.ticking.read().await;
                let telling = self.reports.tick();
                self.file.write_soon();
                drop(ticking);
                telling.await;
                sleep(Reports::TICK).await;
            }
        };
        tokio::join!(tick, self.keep_sending(), self.file.keep_writing());
    }

    pub fn follow_options(&self) {
        self.reports.follow_options();
        self.options_changed.notify_one();
    }

    /// Fails if an event that needs a receipt could not be sure of its report.
    pub(super) fn check_room(&self) -> Result<(), Error> {
        self.reports.check_room()?;
        if self.is_only_copy() { self.file.check() } else { Ok(()) }
    }

    /// Completes when the events that were published will be reported even if this process dies.
    pub(super) async fn keep(&self, batch: &[Publish], results: &mut [Result<Published, Error>]) {
        let has_id =
            |result: &Result<Published, _>| result.as_ref().is_ok_and(|it| it.id.is_some());
        let published = batch.iter().zip(&*results).filter(|(_, result)| has_id(result));
        published.for_each(|(publish, _)| self.reports.expect(publish));
        if !self.is_only_copy() {
            // The file matters only if all nodes die at once, so it may not hold publishers up.
            if self.options.get().reports.is_on() && self.file.check().is_ok() {
                let _ = timeout(SPARE_COPY_WAIT_MAX, self.file.flush()).await;
            }
        } else if let Err(error) = self.file.flush().await {
            let error = error.clone().because(format!("it is published, but {}", error.cause));
            results.iter_mut().filter(|it| has_id(it)).for_each(|it| *it = Err(error.clone()));
        }
    }

    /// Waits a moment for a call that is under way, so that the next process need not repeat it.
    pub async fn pause_sending(&self) -> Pause {
        timeout(CALL_WAIT_MAX, self.sending.clone().write_owned()).await.ok()
    }

    /// Stops all that changes the state or writes it, so that it can be copied.
    pub async fn pause_ticking(&self) -> [Pause; 2] {
        let ticking = Some(self.ticking.clone().write_owned().await);
        [ticking, timeout(CALL_WAIT_MAX, self.file.pause()).await.ok()]
    }

    /// For a node that stops for good: sends what it can, and leaves the rest to another node or to
    /// its own next start.
    pub async fn finish(&self) {
        if !self.reports.is_on() {
            return;
        }
        // The last clients' leaving is yet to be noticed.
        sleep(2 * Reports::TICK).await;
        let sent = async {
            while self.reports.waiting() > 0 {
                sleep(Reports::TICK).await;
            }
        };
        let _ = timeout(CALL_WAIT_MAX, sent).await;
        let _pauses = (self.pause_sending().await, self.ticking.write().await);
        let is_taken = matches!(timeout(HAND_OVER_MAX, self.reports.hand_over()).await, Ok(Ok(())));
        let _ = timeout(CALL_WAIT_MAX, self.reports.leave()).await;
        self.file.close(is_taken).await;
    }

    fn is_only_copy(&self) -> bool {
        !self.reports.has_heir() && self.options.get().reports.is_on()
    }
}

const CALL_WAIT_MAX: Duration = Duration::from_secs(1);
const SPARE_COPY_WAIT_MAX: Duration = Duration::from_millis(250);

const HAND_OVER_MAX: Duration = Duration::from_secs(3);
