//! The file of reports. Its first line names its version, and the cluster gives the rest.
//!
//! Changes are appended, many in one write. The file is written anew when most of it is out of date.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use doorbell_cluster::reports::Reports;
use doorbell_core::Error;
use doorbell_core::options::{Current, MIB, Options};
use tokio::sync::{Notify, RwLock, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Folder;

pub struct SavedReports {
    folder: Folder,
    reports: Arc<Reports>,
    options: Current<Options>,
    is_due: Notify,
    progress: watch::Sender<Progress>,
    /// Held for reading through each write.
    writing: Arc<RwLock<()>>,
}

#[derive(Default)]
struct Progress {
    /// How many writes have begun, and how many have ended.
    begun: u64,
    ended: u64,
    /// Why the last one failed, if it did.
    failure: Option<String>,
}

/// The file, while appending to it keeps it true.
struct Open {
    file: Arc<File>,
    has_users: bool,
    /// When it was written anew, with how many bytes, and how many have been appended since.
    made: Instant,
    first_bytes: usize,
    later_bytes: usize,
    /// When the oldest write was made that may not have reached the disk.
    unsynced_since: Option<Instant>,
}

impl Open {
    /// Besides wasting room, an old file holds the data of events that were reported long ago.
    fn is_out_of_date(&self) -> bool {
        let is_old =
            self.made.elapsed() > REWRITE_INTERVAL && self.later_bytes > self.first_bytes / 8;
        is_old || self.later_bytes > self.first_bytes + SPARE_BYTES
    }
}

impl SavedReports {
    pub fn new(folder: Folder, reports: Arc<Reports>, options: Current<Options>) -> Self {
        let (is_due, progress, writing) = Default::default();
        Self { folder, reports, options, is_due, progress, writing }
    }

    pub fn load(&self) -> Result<()> {
        let describe = || format!("state_dir: cannot read {}", self.folder.path(NAME).display());
        let bytes = match std::fs::read(self.folder.path(NAME)) {
            Err(error) if self.folder.lacks(&error) => return Ok(()),
            bytes => bytes.with_context(describe)?,
        };
        let content = bytes.strip_prefix(HEADER.as_bytes());
        let content =
            content.context(format!("its first line is not {HEADER:?}")).with_context(describe)?;
        if !self.reports.load(content) {
            tracing::warn!(
                "state_dir: the end of the saved reports is broken, and was passed over"
            );
        }
        Ok(())
    }

    pub fn write_soon(&self) {
        self.is_due.notify_one();
    }

    /// Fails if the last write did.
    pub fn check(&self) -> Result<(), Error> {
        self.progress.borrow().failure.as_ref().map_or(Ok(()), |cause| Err(unsaved(cause)))
    }

    /// Completes when the kernel has all that has changed so far.
    pub async fn flush(&self) -> Result<(), Error> {
        let mut progress = self.progress.subscribe();
        let begun = progress.borrow().begun;
        self.write_soon();
        let has_ended =
            timeout(WRITE_WAIT_MAX, progress.wait_for(|it| it.ended > begun)).await.is_ok();
        if has_ended { self.check() } else { Err(unsaved("state_dir is too slow")) }
    }

    pub async fn keep_writing(&self) {
        let mut open = None;
        loop {
            self.is_due.notified().await;
            let writing = self.writing.read().await;
            self.progress.send_if_modified(|it| (it.begun += 1, false).1);
            let failure = self.write(&mut open).await.err().map(|error| {
                format!("state_dir: cannot write {}: {error}", self.folder.path(NAME).display())
            });
            if let Some(cause) = failure.as_ref().filter(|_| self.check().is_ok()) {
                tracing::error!(cause, "reports may not outlive a restart");
            }
            let has_failed = failure.is_some();
            self.progress.send_modify(|it| (it.ended, it.failure) = (it.begun, failure));
            drop(writing);
            if has_failed {
                self.reports.stop_saving();
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    pub async fn pause(&self) -> tokio::sync::OwnedRwLockWriteGuard<()> {
        self.writing.clone().write_owned().await
    }

    /// The last write. If another node has taken all over, a next start must not report it again.
    pub async fn close(&self, is_taken_over: bool) {
        // The second flush rewrites the file, which drops the data of events that have been
        // reported.
        if !is_taken_over {
            let _ = self.flush().await;
            self.reports.stop_saving();
            let _ = self.flush().await;
        }
        // Nothing may be written after this.
        std::mem::forget(timeout(WRITE_WAIT_MAX, self.pause()).await);
        if is_taken_over {
            let _ = std::fs::remove_file(self.folder.path(NAME));
        }
    }

    /// Leaves `open` empty if it fails, since the file may then end in half a change.
    async fn write(&self, open: &mut Option<Open>) -> io::Result<()> {
        let (reports, has_users) = (self.reports.clone(), self.reports.needs_user_list_on_disk());
        let current = open.take();
        let is_needed = current.is_some() || self.options.get().reports.is_on();
        if let Some(current) =
            current.filter(|it| it.has_users == has_users && !it.is_out_of_date())
        {
            *open = append(current, reports.clone()).await?;
        }
        if open.is_none() && is_needed {
            let folder = self.folder.clone();
            *open = Some(spawn_blocking(move || rewrite(&folder, &reports, has_users)).await??);
        }
        Ok(())
    }
}

/// `None` if the file has to be written anew instead.
async fn append(mut open: Open, reports: Arc<Reports>) -> io::Result<Option<Open>> {
    if reports.has_changes() {
        let file = open.file.clone();
        let write =
            move || reports.take_changes().map(|it| (&*file).write_all(&it).map(|()| it.len()));
        let Some(bytes) = spawn_blocking(write).await?.transpose()? else { return Ok(None) };
        open.later_bytes += bytes;
        open.unsynced_since.get_or_insert_with(Instant::now);
    }
    if open.unsynced_since.take_if(|since| since.elapsed() > SYNC_INTERVAL).is_some() {
        // Nobody waits for the disk itself.
        let file = open.file.clone();
        let warn =
            |error: &_| tracing::warn!(%error, "cannot get the unsent reports onto the disk");
        drop(spawn_blocking(move || file.sync_data().inspect_err(warn)));
    }
    Ok(Some(open))
}

fn rewrite(folder: &Folder, reports: &Reports, has_users: bool) -> io::Result<Open> {
    let _lock = folder.lock()?;
    folder.replace(NAME, |file| {
        let mut writer = BufWriter::new(file);
        writer.write_all(HEADER.as_bytes())?;
        reports.write_all(|bytes| writer.write_all(bytes))?;
        writer.flush()
    })?;
    let file = File::options().append(true).open(folder.path(NAME))?;
    let (first_bytes, made) = (file.metadata()?.len() as usize, Instant::now());
    Ok(Open {
        file: file.into(),
        has_users,
        made,
        first_bytes,
        later_bytes: 0,
        unsynced_since: None,
    })
}

fn unsaved(cause: &str) -> Error {
    Error::internal().because(format!("its report would not outlive a restart: {cause}"))
}

const NAME: &str = "reports";
const HEADER: &str = "doorbell reports 1\n";
const SPARE_BYTES: usize = 16 * MIB;
const REWRITE_INTERVAL: Duration = Duration::from_secs(60);
const WRITE_WAIT_MAX: Duration = Duration::from_secs(5);
const SYNC_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
