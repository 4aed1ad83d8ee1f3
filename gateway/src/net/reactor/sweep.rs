//! Things done to every client, at a pace that those clients' backends can bear.

use std::time::Duration;

use doorbell_core::Disconnect;
use doorbell_core::limit::Shed;
use poller::{Network, SocketId, Tick};

use super::Reactor;
use super::connection::Stage;

#[derive(Default)]
pub struct Sweeps {
    /// The hub's count of gaps when the resync sweep last started.
    gaps_seen: u32,
    resync: Sweep,
    drain: Option<Sweep>,
    /// The number of the last request to shed that was taken up, and its share.
    shed_seen: (u64, f64),
    shed: Sweep,
    /// Each client adds the share to this, and one is shed whenever it reaches 1.
    shed_carry: f64,
    interrupted: Sweep,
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
        if self.shared.limits.health.is_draining() {
            self.sweep_drain(passed);
        } else {
            self.sweep_interrupted(passed);
            self.sweep_shed(passed);
        }
    }

    /// Looks at every slot once more. It goes on from where it was, so that a flapping link cannot
    /// starve the last slots.
    pub(super) fn restart_resync(&mut self) {
        let (options, sweep) = (&self.options, &mut self.sweeps.resync);
        sweep.slots_end = self.poller.slots_end();
        sweep.slots_left = sweep.slots_end;
        sweep.per_second = f64::from(options.wire.endpoints.notify.resync_rate)
            / options.runtime.reactors.get() as f64;
    }

    fn sweep_resync(&mut self, passed: Duration) {
        let gaps = self.shared.hub.gaps();
        if std::mem::replace(&mut self.sweeps.gaps_seen, gaps) != gaps {
            self.restart_resync();
        }
        self.sweeps.resync = self.advance_sweep(self.sweeps.resync, passed, |reactor, id| {
            let is_due = reactor.poller.get(id).is_some_and(|it| it.session.needs_resync(gaps));
            if is_due {
                reactor.drive(id, |session, cx| session.handle_gap(cx));
            }
            is_due
        });
    }

    fn sweep_drain(&mut self, passed: Duration) {
        let window = self.options.shutdown.timeout.mul_f64(DRAIN_SHARE).as_secs_f64();
        let per_second = (self.poller.sockets() as f64 / window).max(DRAIN_PER_SECOND_MIN);
        let sweep = self.sweeps.drain.unwrap_or_else(|| self.new_sweep(per_second));
        self.sweeps.drain = Some(self.advance_sweep(sweep, passed, Self::send_shutdown));
    }

    /// Starts to close, at `upgrade.drain_rate`, the clients whose calls an upgrade interrupted.
    /// They were waiting for a backend that is slow already, so they must not all reconnect at
    /// once.
    pub(super) fn start_dismissing_interrupted(&mut self) {
        let rate = f64::from(self.options.upgrade.drain_rate.get());
        self.sweeps.interrupted = self.new_sweep(rate / self.options.runtime.reactors.get() as f64);
    }

    fn sweep_interrupted(&mut self, passed: Duration) {
        let sweep = self.sweeps.interrupted;
        self.sweeps.interrupted = self.advance_sweep(sweep, passed, |reactor, id| {
            reactor.stage(id) == Some(Stage::Interrupted) && reactor.send_shutdown(id)
        });
    }

    fn sweep_shed(&mut self, passed: Duration) {
        let is_news = |shed: &Shed| shed.number != self.sweeps.shed_seen.0;
        let latest = (!passed.is_zero()).then(|| self.shared.limits.health.latest_shed());
        if let Some(shed) = latest.filter(is_news) {
            let clients = self.poller.sockets() as f64 * shed.share;
            self.sweeps.shed = self.new_sweep(clients / shed.span.max(Tick::LENGTH).as_secs_f64());
            self.sweeps.shed.slots_left *= u32::from(clients > 0.0);
            (self.sweeps.shed_seen, self.sweeps.shed_carry) = ((shed.number, shed.share), 0.5);
        }
        self.sweeps.shed = self.advance_sweep(self.sweeps.shed, passed, |reactor, id| {
            if reactor.is_live(id) {
                reactor.sweeps.shed_carry += reactor.sweeps.shed_seen.1;
            }
            let chosen = reactor.sweeps.shed_carry >= 1.0;
            if chosen {
                reactor.sweeps.shed_carry -= 1.0;
                reactor.dismiss_client(id, "shed");
            }
            chosen
        });
    }

    /// Tells a client that the node is shutting down. Returns whether the socket had a live
    /// session.
    fn send_shutdown(&mut self, id: SocketId) -> bool {
        let live = self.is_live(id);
        self.disconnect(id, &Disconnect::shutdown());
        live
    }

    fn new_sweep(&self, per_second: f64) -> Sweep {
        let slots_end = self.poller.slots_end();
        Sweep { slots_end, slots_left: slots_end, per_second, ..Sweep::default() }
    }

    /// Calls `visit` on connections while the sweep has credit, and returns the sweep as it then
    /// stands. `visit` returns whether it acted on the connection, which costs one credit.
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
