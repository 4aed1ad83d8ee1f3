//! Running the binary and reading its report.

use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

pub struct Loadgen {
    child: Child,
    json: NamedTempFile,
}

pub struct Finished {
    pub code: i32,
    /// Standard output, then standard error.
    pub text: String,
    pub report: Value,
}

impl Loadgen {
    pub fn start(flags: &str) -> Self {
        Self::command(&format!("run {flags}"))
    }

    /// `line` is split at spaces. The right key and secret are given unless it overrides them.
    pub fn command(line: &str) -> Self {
        Self::with_env(line, &[])
    }

    pub fn with_env(line: &str, variables: &[(&str, &str)]) -> Self {
        let json = NamedTempFile::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_doorbell-loadgen"));
        command.args(line.split_whitespace()).envs(variables.iter().copied());
        if line.starts_with("run") || line.starts_with("size") {
            command.arg("--json").arg(json.path());
        }
        command.envs(CREDENTIALS).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { child: command.spawn().unwrap(), json }
    }

    pub fn run(flags: &str) -> Finished {
        Self::start(flags).finish()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn finish(self) -> Finished {
        let output = self.child.wait_with_output().unwrap();
        Finished {
            code: output.status.code().unwrap_or(-1),
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
            report: serde_json::from_reader(self.json).unwrap_or_default(),
        }
    }
}

impl Finished {
    /// Asserts the exit code, and the counts at some dotted paths of the report.
    #[track_caller]
    pub fn expect(&self, code: i32, counts: &[(&str, u32)]) -> &Self {
        assert_eq!(self.code, code, "{}", self.text);
        for &(path, count) in counts {
            assert_eq!(self.number(path), f64::from(count), "{path}\n{}", self.text);
        }
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        assert!(self.text.contains(words), "no {words:?} in:\n{}", self.text);
    }

    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        let value = path.split('.').fold(&self.report, |value, key| &value[key]);
        value.as_f64().unwrap_or_else(|| panic!("{path} is {value}\n{}", self.text))
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(10));
    }
}

pub const API_KEY: &str = "the-api-key-of-the-loadgen-tests";
pub const SECRET: &str = "the-token-secret-of-the-loadgen-tests";
pub const CREDENTIALS: [(&str, &str); 2] =
    [("DOORBELL_HTTP_API_KEY", API_KEY), ("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", SECRET)];
