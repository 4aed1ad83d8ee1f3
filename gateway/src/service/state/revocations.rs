//! The file of revocations.
//!
//! Its first line is `{"version":1}`, and each other line is one revocation in JSON. New ones are
//! appended. Each starts with its line break, so a write that a crash cut short spoils no other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doorbell_core::{Revocation, Revocations, clock, throttled};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Folder;

pub struct SavedRevocations {
    folder: Folder,
    /// False where an engine keeps them too. The file then matters only if the engine loses them.
    pub is_only_copy: bool,
    /// Those that are not on disk yet. They stay here until a write succeeds.
    unsaved: Mutex<Revocations>,
    added: Notify,
    /// The lines of the file, as far as this process knows. It is locked through a write.
    lines: Arc<tokio::sync::Mutex<usize>>,
}

impl SavedRevocations {
    pub fn new(folder: Folder, is_only_copy: bool) -> Self {
        let (unsaved, added, lines) = Default::default();
        Self { folder, is_only_copy, unsaved, added, lines }
    }

    /// Reads those that are still in force. It blocks, and so is only for the start.
    pub async fn load(&self, into: &Revocations) -> Result<()> {
        *self.lines.lock().await =
            read(&self.folder, into).with_context(|| self.describe("read"))?;
        Ok(())
    }

    /// Has it written soon. [`flush`](Self::flush) waits for that.
    pub fn add(&self, revocation: &Revocation) {
        self.unsaved.lock().add(revocation);
        self.added.notify_one();
    }

    /// Completes when all that has been added is on disk.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        let flush = async {
            let (saved, mut lines) = (self.clone(), self.lines.clone().lock_owned().await);
            tokio::task::spawn_blocking(move || saved.write_unsaved(&mut lines)).await?
        };
        let flushed = tokio::time::timeout(WRITE_WAIT_MAX, flush).await;
        flushed.context("the disk is too slow").flatten().with_context(|| self.describe("write"))
    }

    /// Writes what is added, for ever. `in_force` tells how many lines the file needs.
    pub async fn keep_writing(self: Arc<Self>, in_force: impl Fn() -> usize) {
        loop {
            let _ = tokio::time::timeout(TIDY_INTERVAL, self.added.notified()).await;
            let written = async {
                self.flush().await?;
                self.compact(in_force()).await.with_context(|| self.describe("rewrite"))
            };
            let Err(error) = written.await else { continue };
            let cause = format!("{error:#}");
            if self.is_only_copy {
                throttled!(error, cause, "revocations may not outlive a restart");
                tokio::time::sleep(RETRY_INTERVAL).await;
                self.added.notify_one();
            } else {
                tracing::warn!(cause, "only the engine has the revocations");
                *self.unsaved.lock() = Revocations::default();
                tokio::time::sleep(TIDY_INTERVAL).await;
            }
        }
    }

    fn write_unsaved(&self, lines: &mut usize) -> Result<()> {
        let unsaved = std::mem::take(&mut *self.unsaved.lock()).all();
        if unsaved.is_empty() {
            return Ok(());
        }
        let put_back = |_: &_| unsaved.iter().for_each(|it| _ = self.unsaved.lock().add(it));
        append(&self.folder, &unsaved).inspect_err(put_back)?;
        *lines += unsaved.len();
        Ok(())
    }

    /// Drops the lines that have run out, once they are most of the file. It starts from the file
    /// and not from memory, since another process may have added to it.
    async fn compact(&self, in_force: usize) -> Result<()> {
        let (folder, mut lines) = (self.folder.clone(), self.lines.clone().lock_owned().await);
        if *lines <= 2 * in_force + SPARE_LINES {
            return Ok(());
        }
        let compact = move || {
            let (_lock, kept) = (folder.lock()?, Revocations::default());
            read(&folder, &kept)?;
            folder.replace(NAME, |file| write(file, HEADER, &kept.all()))?;
            *lines = kept.count();
            Ok(())
        };
        tokio::task::spawn_blocking(compact).await?
    }

    fn describe(&self, verb: &str) -> String {
        format!("state_dir: cannot {verb} {}", self.folder.path(NAME).display())
    }
}

/// Returns the number of lines.
fn read(folder: &Folder, into: &Revocations) -> Result<usize> {
    let file = match File::open(folder.path(NAME)) {
        Err(error) if folder.lacks(&error) => return Ok(0),
        file => file?,
    };
    let mut lines = BufReader::new(file).split(b'\n');
    let header = lines.next().transpose()?.unwrap_or_default();
    ensure!(header.trim_ascii() == HEADER.as_bytes(), "its first line is not {HEADER}");
    let (now, mut count) = (clock::unix_seconds(), 0);
    for line in lines {
        count += 1;
        match serde_json::from_slice::<Revocation>(&line?) {
            Ok(revocation) if revocation.until > now => _ = into.add(&revocation),
            Ok(_) => {}
            Err(_) => throttled!(warn, line = count + 1, "state_dir: skipped a broken revocation"),
        }
    }
    Ok(count)
}

fn append(folder: &Folder, revocations: &[Revocation]) -> io::Result<()> {
    let _lock = folder.lock()?;
    match File::options().append(true).open(folder.path(NAME)) {
        Ok(file) => write(&file, "", revocations).and_then(|()| file.sync_data()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            folder.replace(NAME, |file| write(file, HEADER, revocations))
        }
        Err(error) => Err(error),
    }
}

fn write(file: &File, header: &str, revocations: &[Revocation]) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    writer.write_all(header.as_bytes())?;
    for revocation in revocations {
        writer.write_all(b"\n")?;
        serde_json::to_writer(&mut writer, revocation)?;
    }
    writer.flush()
}

const NAME: &str = "revocations.jsonl";
const HEADER: &str = r#"{"version":1}"#;
const SPARE_LINES: usize = 1000;
const WRITE_WAIT_MAX: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(60);
