//! What the generator can learn from its own kernel.

use std::iter::Sum;
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::process::Process;
use rustix::param::page_size;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// What one or more of the generator's processes have used.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// Resident memory, less the program's text, which the processes share.
    pub memory_bytes: u64,
}

impl Usage {
    pub fn of_this_process() -> Result<Self> {
        let pages = Process::myself()?.statm()?;
        Ok(Self {
            cpu_seconds: Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?.as_secs_f64(),
            memory_bytes: (pages.resident - pages.shared) * page_size() as u64,
        })
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            cpu_seconds: sum.cpu_seconds + part.cpu_seconds,
            memory_bytes: sum.memory_bytes + part.memory_bytes,
        })
    }
}

/// The memory in this host's TCP socket buffers.
pub fn tcp_memory_bytes() -> Result<u64> {
    let text = std::fs::read_to_string("/proc/net/sockstat")?;
    let mut words = text.split_whitespace().skip_while(|&word| word != "TCP:");
    let pages = words.find(|&word| word == "mem").and_then(|_| words.next());
    Ok(pages.context("no TCP memory in sockstat")?.parse::<u64>()? * page_size() as u64)
}
