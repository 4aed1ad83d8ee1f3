//! USR2: what moves to the new process, what is under way then, and what happens when it fails.

mod brokers;
pub mod failing;
mod moving;
mod secure;
mod under_way;

use std::fs;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::support::*;

/// A gateway, through all its processes.
pub struct Node {
    gateway: Gateway,
    /// The last is the one that serves. A descriptor cannot come to name a stranger, as an id can.
    processes: Mutex<Vec<OwnedFd>>,
}

impl Node {
    pub fn with(settings: Value) -> Self {
        Self::of(Doorbell::new(), settings)
    }

    fn of(doorbell: Doorbell, mut settings: Value) -> Self {
        settings["pid_file"] = "pid".into();
        let doorbell = doorbell.linked().env("PATH", env!("PATH"));
        let node = Self { gateway: Gateway::of(doorbell, settings), processes: Mutex::default() };
        node.follow();
        node.wait_until_ready();
        node
    }

    fn pid(&self) -> Pid {
        let text = fs::read_to_string(self.doorbell.path("pid")).unwrap();
        Pid::from_raw(text.trim_end().parse().unwrap()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        pidfd_send_signal(self.processes.lock().unwrap().last().unwrap(), signal).unwrap();
    }

    /// Upgrades, which must succeed.
    #[track_caller]
    pub fn replace(&self) {
        let (old, outcome) = (self.pid(), self.attempt());
        assert_contains(&outcome, "handed over");
        assert_ne!(self.pid(), old);
        self.follow();
    }

    /// Tries to upgrade, which must fail, and returns the line that says why.
    #[track_caller]
    pub fn fail_to_replace(&self) -> String {
        let (old, outcome) = (self.pid(), self.attempt());
        // If it succeeded after all, the new process must end with the test too.
        self.follow();
        assert_contains(&outcome, "cannot upgrade");
        assert_eq!(self.pid(), old);
        outcome
    }

    fn attempt(&self) -> String {
        let outcomes = || {
            let is_outcome =
                |line: &&str| line.contains("handed over") || line.contains("cannot upgrade");
            self.process.stderr().lines().filter(is_outcome).map(str::to_owned).collect::<Vec<_>>()
        };
        let before = outcomes().len();
        self.signal(Signal::USR2);
        wait_for("the upgrade ends", || outcomes().get(before).cloned())
    }

    fn follow(&self) {
        self.processes.lock().unwrap().push(pidfd_open(self.pid(), PidfdFlags::empty()).unwrap());
    }

    /// Puts a shell script where the binary was.
    pub fn install(&self, script: &str) {
        let path = self.doorbell.path("doorbell");
        fs::remove_file(&path).unwrap();
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn reconfigure(&self, change: impl FnOnce(&mut Value)) {
        let path = self.doorbell.path("config.json");
        let mut config = fs::read_to_string(&path).unwrap().parse().unwrap();
        change(&mut config);
        fs::write(path, config.to_string()).unwrap();
    }
}

impl Deref for Node {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for process in self.processes.get_mut().unwrap_or_else(|held| held.into_inner()) {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    }
}

/// Runs `meanwhile` while each of `publishers` publishes `[its index, 0]`, `[its index, 1]` and so
/// on without a pause. `next` must give the data of all of them, once and in order.
pub fn assert_unbroken(
    publishers: &[&(dyn Fn(Value) + Sync)],
    mut next: impl FnMut() -> Value + Send,
    meanwhile: impl FnOnce(),
) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let stopped = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for (index, publish) in publishers.iter().enumerate() {
            scope.spawn(move || {
                let count = (0..).take_while(|_| !stopped.load(Relaxed));
                let count = count.inspect(|number| publish(json!([index, number]))).count();
                publish(json!([index, count, "last"]));
            });
        }
        scope.spawn(move || {
            let (mut expected, mut ended) = (vec![0; publishers.len()], 0);
            while ended < publishers.len() {
                let data = next();
                let index = data[0].as_u64().unwrap() as usize;
                assert_eq!(data[1], expected[index], "from publisher {index}");
                expected[index] += 1;
                ended += usize::from(data[2] == "last");
            }
        });
        let _stop = Stop(stopped);
        meanwhile();
    });
}

fn history() -> Value {
    json!({"history_size": 10, "history_ttl": "1h"})
}
