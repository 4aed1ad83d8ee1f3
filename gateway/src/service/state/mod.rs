//! `state_dir`: what must outlive the process.

mod revocations;

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use revocations::SavedRevocations;

/// The folder. It is made when something is first written, and only its owner may read it.
#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    /// `configured` is the value of `state_dir`.
    pub fn new(configured: &str) -> Self {
        let from_systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        Self(match configured {
            "" => from_systemd().unwrap_or_else(|| DEFAULT.into()),
            path => path.into(),
        })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Whether a failure to open a file means that none was ever written. A process may be started
    /// in a working folder that it cannot look into, and then it has never written there either.
    pub(super) fn lacks(&self, error: &io::Error) -> bool {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
            || (self.0 == Path::new(DEFAULT) && !self.0.is_dir())
    }

    /// Keeps other writers out until the result is dropped. An upgrade has two processes.
    pub(super) fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let lock = create_private(&self.path("lock"))?;
        lock.lock().map(|()| lock)
    }

    /// Replaces a file in one step, so that a crash leaves the old one or the new one.
    pub(super) fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = self.path(&format!("{name}.new"));
        let file = create_private(&draft)?;
        write(&file)?;
        file.sync_all()?;
        std::fs::rename(draft, self.path(name))?;
        File::open(&self.0)?.sync_all()
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

const DEFAULT: &str = "doorbell-state";
