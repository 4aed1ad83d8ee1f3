//! Things done to every client, at a pace that those clients' backends can bear.

use std::time::Duration;

use poller::{Network, SocketId};

use super::Reactor;
use crate::protocol::Disconnect;

#[derive(Default)]
pub struct Sweeps {
    /// The hub's count of gaps when the resync sweep last started.
    gaps_seen: u32,
    resync: Sweep,
    drain: Option<Sweep>,
}

/// One pass over the slots, acting on so many clients a second.
#[derive(Clone, Copy, Default)]
struct Sweep {
    next_slot: u32,
    /// Slots from here on were filled after the pass began, and are not its business.
    slots_end: u32,
    slots_left: u32,
    per_second: f64,
    credit: f64,
}

impl<N: Network> Reactor<N> {
    pub(super) fn sweep(&mut self, passed: Duration) {
        self.sweep_resync(passed);
        if self.node.health.is_draining() {
            self.sweep_drain(passed);
        }
    }

    /// Looks at every slot once more. It goes on from where it was, so that a flapping link cannot
    /// starve the last slots.
    pub(super) fn restart_resync(&mut self) {
        let (config, sweep) = (&self.settings.config, &mut self.sweeps.resync);
        sweep.slots_end = self.poller.slots_end();
        sweep.slots_left = sweep.slots_end;
        sweep.per_second =
            f64::from(config.notify.resync_rate) / config.runtime.reactors.get() as f64;
    }

    fn sweep_resync(&mut self, passed: Duration) {
        let gaps = self.node.hub.gaps();
        if std::mem::replace(&mut self.sweeps.gaps_seen, gaps) != gaps {
            self.restart_resync();
        }
        self.sweeps.resync = self.advance_sweep(self.sweeps.resync, passed, |reactor, id| {
            let owed =
                reactor.poller.get(id).is_some_and(|found| found.session.is_owed_resync(gaps));
            if owed {
                reactor.drive(id, |session, cx| session.handle_gap(cx));
            }
            owed
        });
    }

    fn sweep_drain(&mut self, passed: Duration) {
        let window = self.settings.config.shutdown.timeout.mul_f64(DRAIN_SHARE).as_secs_f64();
        let sweep = self.sweeps.drain.unwrap_or_else(|| Sweep {
            slots_end: self.poller.slots_end(),
            slots_left: self.poller.slots_end(),
            per_second: (self.poller.sockets() as f64 / window).max(DRAIN_PER_SECOND_MIN),
            ..Sweep::default()
        });
        let sweep = self.advance_sweep(sweep, passed, |reactor, id| {
            let live = reactor.poller.get(id).is_some_and(|found| found.stage.is_live());
            reactor.disconnect(id, &Disconnect::shutdown());
            live
        });
        self.sweeps.drain = Some(sweep);
    }

    /// Calls `visit` on connections while there is credit. It returns whether it used some.
    fn advance_sweep(
        &mut self,
        mut sweep: Sweep,
        passed: Duration,
        mut visit: impl FnMut(&mut Self, SocketId) -> bool,
    ) -> Sweep {
        if sweep.slots_left == 0 {
            return Sweep { credit: 0.0, ..sweep };
        }
        sweep.credit += sweep.per_second * passed.as_secs_f64();
        let mut budget = SLOTS_PER_TURN;
        while sweep.slots_left > 0 && sweep.credit >= 1.0 {
            if budget == 0 {
                self.unfinished = true;
                break;
            }
            let slot = sweep.next_slot % sweep.slots_end;
            (sweep.next_slot, sweep.slots_left, budget) =
                (slot + 1, sweep.slots_left - 1, budget - 1);
            if self.poller.occupant(slot).is_some_and(|id| visit(self, id)) {
                sweep.credit -= 1.0;
                budget = budget.saturating_sub(SLOTS_PER_ACTION);
            }
        }
        sweep
    }
}

const SLOTS_PER_TURN: usize = 16 * 1024;
/// Acting on a client costs about as much as passing this many by.
const SLOTS_PER_ACTION: usize = 64;
/// Closes are spread over this much of the timeout. The rest is for the last to hang up.
const DRAIN_SHARE: f64 = 0.9;
/// Few enough reconnects for any backend, so a small node need not use its whole window.
const DRAIN_PER_SECOND_MIN: f64 = 100.0;
