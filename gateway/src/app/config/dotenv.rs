//! The file `.env`, which Centrifugo reads and Doorbell does not.
//!
//! Tools disagree on its quoting, so reading it could give a secret that differs from the backend's.

use std::collections::BTreeMap;
use std::path::Path;

use super::environment::unprefixed;

/// A warning, if the working folder's `.env` sets a variable of ours that is not in `variables`.
pub fn unread(variables: &BTreeMap<String, String>) -> Option<String> {
    // Reading a named pipe could wait for ever.
    let bytes = std::fs::read(Some(Path::new(".env")).filter(|path| path.is_file())?).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let names = text.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once(['=', ':'])?;
        (!value.is_empty()).then(|| name.trim())
    });
    let unset: Vec<_> =
        names.filter(|&name| unprefixed(name).is_some() && !variables.contains_key(name)).collect();
    (!unset.is_empty())
        .then(|| format!("the file .env is not read, and the environment lacks its {unset:?}"))
}
