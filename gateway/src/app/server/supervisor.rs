//! Telling whoever started the gateway how it is, and which process it is now.

use anyhow::{Context, Result};
use sd_notify::NotifyState;

/// Does nothing unless systemd is listening.
pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// This process's id, in a file that is not in its place yet.
pub struct PidFile<'a> {
    path: &'a str,
    draft: String,
}

impl<'a> PidFile<'a> {
    /// An empty path is no file.
    pub fn draft(path: &'a str) -> Result<Self> {
        let file = Self { path, draft: format!("{path}.new") };
        if !path.is_empty() {
            std::fs::write(&file.draft, format!("{}\n", std::process::id())).context("pid_file")?;
        }
        Ok(file)
    }

    /// By a rename, so that a reader finds one id or the other, and never an empty file.
    pub fn publish(self) -> Result<()> {
        if self.path.is_empty() {
            return Ok(());
        }
        std::fs::rename(&self.draft, self.path).context("pid_file")
    }
}
