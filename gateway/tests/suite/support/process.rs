//! Child processes, and the `doorbell` command line.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::{eventually, wait_for};

pub const BINARY: &str = env!("CARGO_BIN_EXE_doorbell");

/// The `doorbell` binary with a folder of its own and an empty environment.
pub struct Doorbell {
    folder: TempDir,
    env: Vec<(String, String)>,
    program: PathBuf,
}

impl Doorbell {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), env: Vec::new(), program: BINARY.into() }
    }

    /// Runs it by way of a link named `doorbell` in its folder, which a test can replace.
    pub fn linked(self) -> Self {
        std::os::unix::fs::symlink(BINARY, self.path("doorbell")).unwrap();
        Self { program: self.path("doorbell"), ..self }
    }

    pub fn file(self, name: &str, contents: &str) -> Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts a command, given as words separated by spaces.
    pub fn spawn(&self, args: &str) -> Process {
        Process::spawn(&mut self.command(args))
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args.split_whitespace()).current_dir(&self.folder);
        command.env_clear().envs(self.env.clone());
        command
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn run(&self, args: &str) -> Process {
        let mut process = self.spawn(args);
        assert!(process.wait().success(), "`doorbell {args}` failed");
        process
    }

    /// Runs a command that must fail without a panic, and returns its complaint.
    #[track_caller]
    pub fn fail(&self, args: &str) -> String {
        let mut process = self.spawn(args);
        let code = process.wait().code();
        assert!(matches!(code, Some(1..=100)), "`doorbell {args}` exited with {code:?}");
        process.stderr()
    }
}

/// A child that is killed when dropped. What it wrote is shown if the test fails.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_reading(command, Stdio::null())
    }

    pub fn spawn_reading(command: &mut Command, input: impl Into<Stdio>) -> Self {
        Self::spawn_with(command.stdin(input), |file| file.reopen().unwrap().into())
    }

    /// Sends both outputs to `output`, so that `stdout` and `stderr` stay empty.
    pub fn spawn_into(command: &mut Command, output: OwnedFd) -> Self {
        Self::spawn_with(command.stdin(Stdio::null()), |_| output.try_clone().unwrap().into())
    }

    fn spawn_with(command: &mut Command, output: impl Fn(&NamedTempFile) -> Stdio) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdout(output(&stdout))
            .stderr(output(&stderr))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn stdout(&self) -> String {
        whole_lines(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        whole_lines(&self.stderr)
    }

    /// Waits for a log line that holds `marker`, and returns what follows it on that line.
    #[track_caller]
    pub fn wait_for_log(&self, marker: &str) -> String {
        wait_for(&format!("{marker:?} in the log"), || {
            self.stderr().lines().find_map(|line| Some(line.split_once(marker)?.1.to_owned()))
        })
    }

    /// The bytes that the process holds in memory, without the pages of the program itself,
    /// which the kernel drops and reads again at will.
    pub fn resident_bytes(&self) -> u64 {
        anonymous_bytes(self.id())
    }

    /// The most that has been resident at any moment, the program's own pages included.
    pub fn peak_resident_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- process {}\n{}{}", self.child.id(), self.stdout(), self.stderr());
        }
    }
}

/// Leaves out a last line that is still being written.
fn whole_lines(file: &NamedTempFile) -> String {
    let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).collect()
}

/// What a process has resident, but for its program.
pub fn anonymous_bytes(pid: Pid) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}
