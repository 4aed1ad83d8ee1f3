//! The folders of `src` use only the parts that docs/architecture.md allows them. For the parts that
//! are crates, Cargo sees to that.

use std::fs;
use std::path::Path;

const PARTS: [(&str, &[&str]); 4] = [
    ("net", &["core", "wire"]),
    ("service", &["core", "wire", "cluster"]),
    ("ingress", &["core", "wire", "cluster", "service"]),
    ("upgrade", &["core", "wire", "cluster", "net", "service"]),
];
/// Each part, and how code names it.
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
fn each_part_uses_only_what_it_may() {
    for (part, allowed) in PARTS {
        let source = source_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part));
        let used = PATHS.iter().filter(|(name, path)| *name != part && source.contains(path));
        assert_eq!(used.map(|(name, _)| *name).collect::<Vec<_>>(), allowed, "{part}");
    }
}

/// Without the unit tests that end a file, which may use any part.
fn source_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap().split("\nmod tests {").take(1).collect(),
    }
}
