//! Which of two events with the same `coalesce_key` is the newer.

use doorbell_core::{Coalescing, Content, Publish, Stamp};

/// What tells an older event from a newer one, where they may come in the wrong order.
#[derive(Clone, Default)]
pub struct Rank {
    pub version: u64,
    pub epoch: String,
    pub stamp: Stamp,
}

impl Rank {
    pub fn of(publish: &Publish) -> Self {
        let Content { coalesce_version, publication, version_epoch, .. } = &*publish.content;
        let version = if *coalesce_version > 0 { *coalesce_version } else { publication.version };
        Self { version, epoch: version_epoch.clone(), stamp: stamp_of(publish) }
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        let has_versions = self.version > 0 && other.version > 0 && self.epoch == other.epoch;
        match has_versions && self.version != other.version {
            true => self.version < other.version,
            false => self.stamp.node == other.stamp.node && self.stamp.number < other.stamp.number,
        }
    }
}

pub fn stamp_of(publish: &Publish) -> Stamp {
    publish.coalescing.map(|Coalescing { stamp, .. }| stamp).unwrap_or_default()
}
