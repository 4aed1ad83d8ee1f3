//! The folders of `src` use only the rooms that docs/architecture.md allows them. For the rooms that
//! are crates, Cargo sees to that.

use std::fs;
use std::path::Path;

const ROOMS: [(&str, &[&str]); 4] = [
    ("net", &["core", "wire"]),
    ("service", &["core", "wire", "cluster"]),
    ("ingress", &["core", "wire", "cluster", "service"]),
    ("upgrade", &["core", "wire", "cluster", "net", "service"]),
];
/// Each room, and how code names it.
const PATHS: [(&str, &str); 9] = [
    ("core", "doorbell_core"),
    ("wire", "doorbell_wire"),
    ("cluster", "doorbell_cluster"),
    ("net", "crate::net"),
    ("service", "crate::service"),
    ("ingress", "crate::ingress"),
    ("upgrade", "crate::upgrade"),
    ("app", "crate::app"),
    // A group of imports would hide the names above.
    ("any", "crate::{"),
];

#[test]
fn each_room_uses_only_what_it_may() {
    for (room, allowed) in ROOMS {
        let source = source_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(room));
        let used = PATHS.iter().filter(|(name, path)| *name != room && source.contains(path));
        assert_eq!(used.map(|(name, _)| *name).collect::<Vec<_>>(), allowed, "{room}");
    }
}

/// Without the unit tests that end a file, which may use any room.
fn source_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap().split("\nmod tests {").take(1).collect(),
    }
}
