//! The manual's examples work as they are written, and its links lead somewhere.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use rustix::process::{Pid, Signal, kill_process_group};
use wildmatch::WildMatch;

use crate::support::*;

/// Each `sh` block is typed into one shell, and the `text` block after it must then appear.
#[test]
#[ignore = "needs bash, curl, openssl and redis-server; run scripts/test"]
fn tutorial_can_be_followed_to_its_end() {
    let mut page = fs::read_to_string(root().join("docs/tutorial.md")).unwrap();
    let ports = ["8000", "6390", "8441", "8442", "9001", "9002"].map(|it| (it, Port::reserve()));
    let written = Regex::new(r"\b\d{4}\b").unwrap();
    let reserved = |found: &regex::Captures| {
        let port = ports.iter().find(|(written, _)| *written == &found[0]);
        port.map_or(found[0].to_owned(), |(_, port)| port.address.port().to_string())
    };
    page = written.replace_all(&page, reserved).into();

    let (folder, (input, mut keyboard)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    let bin = Path::new(BINARY).parent().unwrap().display();
    let mut bash = Command::new("bash");
    bash.env_clear().env("PATH", format!("{bin}:{}", std::env::var("PATH").unwrap()));
    let shell = Process::spawn_reading(bash.env("TMPDIR", folder.path()).process_group(0), input);
    let _jobs = Group(shell.id());
    let mut seen = 0;
    // The first block builds the program.
    for (kind, text) in blocks(&page).into_iter().skip(1) {
        if kind == "sh" {
            seen = shell.stdout().len();
            keyboard.write_all(text.as_bytes()).unwrap();
            continue;
        }
        let expected = WildMatch::new(&format!("*{}*", text.replace('…', "*")));
        eventually(&format!("the shell prints {text}"), || {
            expected.matches(&shell.stdout()[seen..])
        });
    }
    assert_eq!(shell.stdout().matches(r#"{"unread":2}"#).count(), 1, "nothing is heard twice");
    writeln!(keyboard, "wait; echo all have ended").unwrap();
    eventually("all have ended", || shell.stdout().contains("all have ended"));
}

/// The shell and all that it has started, which are killed when this is dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

#[test]
fn every_example_of_a_configuration_passes_the_check() {
    let certificate = Certificate::new();
    let [key_file, certificate_file] =
        [r"/etc/doorbell/[\w.]+\.key", r"/etc/doorbell/\w+\.pem"].map(|it| Regex::new(it).unwrap());
    let features = [
        ("grpc", cfg!(feature = "grpc")),
        ("kafka", cfg!(feature = "kafka")),
        ("mongodb", cfg!(feature = "mongodb")),
        ("postgresql", cfg!(feature = "postgresql")),
    ];
    let mut checked = 0;
    for path in pages().into_iter().filter(|path| !path.ends_with("tutorial.md")) {
        let examples = blocks(&fs::read_to_string(&path).unwrap());
        for (_, text) in examples.into_iter().filter(|(kind, _)| kind == "toml") {
            let text = key_file.replace_all(&text, certificate.key_path().to_str().unwrap());
            let text = certificate_file
                .replace_all(&text, certificate.path().to_str().unwrap())
                .replace('…', "c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0");
            let doorbell = Doorbell::new().file("doorbell.toml", &text);
            let doorbell = doorbell.env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET);
            let doorbell = doorbell.env("DOORBELL_HTTP_API_KEY", API_KEY);
            let mut check = doorbell.spawn("check");
            let needs_feature = features.iter().any(|&(name, is_on)| !is_on && text.contains(name));
            assert!(check.wait().success() || needs_feature, "in {}:\n{text}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 10, "only {checked} examples were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let mut broken = Vec::new();
    for path in pages() {
        for found in link.captures_iter(&fs::read_to_string(&path).unwrap()) {
            let target =
                if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has_heading =
                |anchor: regex::Match| anchors(&target).contains(&anchor.as_str().into());
            if !target.exists() || !found.get(2).is_none_or(has_heading) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// The fenced blocks of a page, each with its language.
fn blocks(page: &str) -> Vec<(String, String)> {
    let block = Regex::new(r"(?ms)^```(\w*)\n(.*?)^```").unwrap();
    block.captures_iter(page).map(|found| (found[1].into(), found[2].into())).collect()
}

fn anchors(path: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars();
        let kept: String = kept.filter(|&it| it.is_alphanumeric() || " -_".contains(it)).collect();
        kept.to_lowercase().replace(' ', "-")
    };
    fs::read_to_string(path).unwrap().lines().filter(|it| it.starts_with('#')).map(anchor).collect()
}

fn pages() -> Vec<PathBuf> {
    let in_folder =
        |folder| fs::read_dir(root().join(folder)).unwrap().map(|it| it.unwrap().path());
    let files = [".", "docs", "examples/chat", "examples/web-push"].into_iter().flat_map(in_folder);
    files.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}
