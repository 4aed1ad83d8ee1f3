//! What a server's processes have used, read from `/proc`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use procfs::process::Process;

/// Counts the CPU time, in user space and in the kernel, of every thread from now on.
pub struct CpuMeter {
    pid: i32,
    before_ns: HashMap<i32, u64>,
}

impl CpuMeter {
    pub fn start(pid: i32) -> Result<Self> {
        Ok(Self { pid, before_ns: thread_times_ns(pid)? })
    }

    pub fn micros_each(&self, operations: usize) -> Result<f64> {
        let used = |(thread, now)| now - self.before_ns.get(&thread).unwrap_or(&0);
        let used_ns: u64 = thread_times_ns(self.pid)?.into_iter().map(used).sum();
        Ok(used_ns as f64 / 1e3 / operations as f64)
    }
}

/// Resident memory that no file backs. A page that the processes share counts once.
pub fn memory_bytes(pid: i32) -> Result<f64> {
    let mut bytes = 0;
    for process in family(pid)? {
        for map in process.smaps_rollup()?.memory_map_rollup {
            for field in ["Pss_Anon", "Pss_Shmem"] {
                bytes += map.extension.map.get(field).context(field)?;
            }
        }
    }
    Ok(bytes as f64)
}

/// From `schedstat`, since `stat` counts in steps of 10 ms.
fn thread_times_ns(pid: i32) -> Result<HashMap<i32, u64>> {
    let mut times = HashMap::new();
    for process in family(pid)? {
        for task in process.tasks()? {
            let task = task?;
            times.insert(task.tid, task.schedstat()?.sum_exec_runtime);
        }
    }
    Ok(times)
}

/// The process and its descendants.
fn family(pid: i32) -> Result<Vec<Process>> {
    let mut members = vec![Process::new(pid)?];
    // Others' processes may end while they are listed.
    for other in procfs::process::all_processes()?.flatten() {
        if other.stat().is_ok_and(|stat| stat.ppid == pid) {
            members.extend(family(other.pid)?);
        }
    }
    Ok(members)
}
