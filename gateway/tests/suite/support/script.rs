//! The tests that are written in JavaScript or Python.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

pub const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/tools/python/bin/python");

/// Runs a file of `tests/js`.
pub fn node(file: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(file).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/js"));
    command
}

/// Runs a module of `tests/python`.
pub fn python(module: &str) -> Command {
    let mut command = Command::new(PYTHON);
    command.args(["-m", "unittest", module]);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python"));
    command
}

/// Runs a script that must succeed, and returns what it printed. Each line is also passed on as it
/// comes, so that a test which is stopped for taking too long shows how far it got.
#[track_caller]
pub fn run(script: &mut Command) -> String {
    let child = script.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut child = child.expect("scripts/install-test-tools has run");
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let printed: Vec<_> = lines.inspect(|line| println!("{line}")).collect();
    assert!(child.wait().unwrap().success(), "{script:?} failed");
    printed.join("\n")
}
