//! The thread that reads the kernel's TCP memory, which sets the pace of large fan-outs.

use std::time::Duration;

use super::helpers::Threads;
use crate::net::{Handles, TcpMemory};

/// Feeds the governor with the kernel's state. It has a thread of its own, because the reading
/// matters most when every other thread is busy.
pub fn sample(Handles { shared, options, metrics, .. }: &Handles, threads: &Threads) {
    let (memory, governor) = (TcpMemory::open(), &shared.limits.governor);
    loop {
        let configured = options.get().core.limits.kernel_tcp_bytes;
        metrics.kernel_tcp_budget_bytes.set(memory.budget_bytes(configured) as i64);
        metrics.jobs_queued.set(threads.pool.queued() as i64);
        let headroom = memory.headroom_bytes(configured);
        if governor.renew(headroom, threads.mailboxes.len()) {
            threads.mailboxes.iter().filter(|_| headroom > 0).for_each(|mailbox| mailbox.wake());
            std::thread::sleep(SAMPLE_INTERVAL_BUSY);
        } else {
            governor.rest(SAMPLE_INTERVAL_IDLE);
        }
    }
}

const SAMPLE_INTERVAL_BUSY: Duration = Duration::from_millis(5);
const SAMPLE_INTERVAL_IDLE: Duration = Duration::from_millis(500);
