//! What a server's processes have used, read from `/proc`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use procfs::process::Process;

/// Counts the CPU time, in user space and in the kernel, of every thread from now on.
pub struct CpuMeter {
    pids: Vec<i32>,
    before_ns: HashMap<i32, u64>,
}

impl CpuMeter {
    pub fn start(pids: &[i32]) -> Result<Self> {
        Ok(Self { pids: pids.into(), before_ns: thread_times_ns(pids)? })
    }

    pub fn micros_each(&self, operations: u64) -> Result<f64> {
        let used = |(thread, now)| now - self.before_ns.get(&thread).unwrap_or(&0);
        let used_ns: u64 = thread_times_ns(&self.pids)?.into_iter().map(used).sum();
        Ok(used_ns as f64 / 1e3 / operations as f64)
    }
}

/// Resident memory that no file backs. A page that the processes share counts once.
pub fn memory_bytes(pids: &[i32]) -> Result<f64> {
    let mut bytes = 0;
    for process in family(pids)? {
        for map in process.smaps_rollup()?.memory_map_rollup {
            for field in ["Pss_Anon", "Pss_Shmem"] {
                bytes += map.extension.map.get(field).context(field)?;
            }
        }
    }
    Ok(bytes as f64)
}

/// From `schedstat`, since `stat` counts in steps of 10 ms.
fn thread_times_ns(pids: &[i32]) -> Result<HashMap<i32, u64>> {
    let mut times = HashMap::new();
    for process in family(pids)? {
        for task in process.tasks()? {
            let task = task?;
            times.insert(task.tid, task.schedstat()?.sum_exec_runtime);
        }
    }
    Ok(times)
}

/// The processes and their descendants.
fn family(pids: &[i32]) -> Result<Vec<Process>> {
    let members = pids.iter().map(|&pid| Process::new(pid));
    let mut members = members.collect::<Result<Vec<_>, _>>().context("check --pid")?;
    // Others' processes may end while they are listed.
    for other in procfs::process::all_processes()?.flatten() {
        if other.stat().is_ok_and(|stat| pids.contains(&stat.ppid)) {
            members.extend(family(&[other.pid])?);
        }
    }
    Ok(members)
}
