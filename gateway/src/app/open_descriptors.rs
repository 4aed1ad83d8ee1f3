//! How many descriptors this process has open, at a cost that does not grow with their number.

use std::fs;
use std::path::PathBuf;

pub struct OpenDescriptors {
    folder: PathBuf,
    at_start: u64,
}

impl OpenDescriptors {
    /// To be called before the reactors hold any socket.
    pub fn new() -> Self {
        Self::listed_in("/proc/self/fd".into())
    }

    fn listed_in(folder: PathBuf) -> Self {
        Self { at_start: fs::read_dir(&folder).map_or(0, Iterator::count) as u64, folder }
    }

    /// From Linux 6.2 on, the folder's size is the exact count. Before that the size is zero, and
    /// listing the folder takes a second for a million descriptors. So there the count is an
    /// estimate, from the `sockets` that the reactors hold.
    pub fn count(&self, sockets: usize) -> u64 {
        match fs::metadata(&self.folder).map_or(0, |folder| folder.len()) {
            0 => self.at_start + sockets as u64,
            exact => exact,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folder_without_a_size_is_listed_only_at_start() {
        // On every kernel, this folder is as `fd` was before 6.2.
        let descriptors = OpenDescriptors::listed_in("/proc/self/fdinfo".into());
        let before = descriptors.count(0);
        assert!(before >= 3, "the standard streams are open");
        let _others = [(); 20].map(|()| fs::File::open("/dev/null").unwrap());
        assert_eq!(descriptors.count(1000), before + 1000);
    }
}
