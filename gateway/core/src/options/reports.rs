//! The sections `reports` and `journal`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Secret;
use crate::section;

section! {
    /// Where the backend is told what became of events, and who is online.
    Reports {
        /// A secret, because it may hold a password. Empty is off.
        endpoint: Secret,
        /// `whsec_` and base64.
        key: Secret,
        kinds: Vec<ReportKind> = vec![ReportKind::Undelivered],
        offline_after: Duration = Duration::from_secs(10),
        /// For one call.
        timeout: Duration = Duration::from_secs(10),
    }

    Journal {
        /// Bytes. Zero is off.
        size: usize,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportKind {
    Undelivered,
    Delivered,
    Online,
    Offline,
}

impl Reports {
    pub fn is_on(&self) -> bool {
        !self.endpoint.is_empty()
    }

    pub fn wants(&self, kind: ReportKind) -> bool {
        self.is_on() && self.kinds.contains(&kind)
    }
}
