//! Short sleeps between turns, so that a busy reactor reads many sockets each time it wakes.
//!
//! Waking from a sleep costs about as much as reading a pong or a handshake. When thousands of those
//! come each second, a reactor that naps between turns reads dozens for each time that it wakes.
//! Mail ends a nap, so an event from a broker or from another thread never waits for one.

use std::time::Duration;

use poller::Tick;

#[derive(Default)]
pub struct Naps {
    /// Reads in the present tick, and in the one before.
    reads: [u32; 2],
    reads_in_turn: u32,
    /// Somebody is likely to be waiting for an answer until then.
    hurry_until: Tick,
}

impl Naps {
    pub const LENGTH: Duration = Duration::from_micros(500);

    pub fn count_read(&mut self) {
        self.reads[0] = self.reads[0].saturating_add(1);
        self.reads_in_turn = self.reads_in_turn.saturating_add(1);
    }

    pub fn pass(&mut self, time: Duration) {
        if !time.is_zero() {
            self.reads = [0, if time > Tick::LENGTH { 0 } else { self.reads[0] }];
        }
    }

    /// Notes a call of the API or a client's command. More are likely to follow.
    pub fn hurry(&mut self, now: Tick) {
        self.hurry_until = now + HURRY;
    }

    /// Whether to nap before the next turn.
    pub fn take(&mut self, now: Tick) -> bool {
        let is_crowded = self.reads.iter().any(|&reads| reads >= READS_PER_TICK_MIN);
        let is_trickle = (1..READS_PER_TURN_MAX).contains(&std::mem::take(&mut self.reads_in_turn));
        is_trickle && is_crowded && self.hurry_until <= now
    }
}

/// With fewer, a nap would seldom gather more than one.
const READS_PER_TICK_MIN: u32 = 100;
/// A turn that read so many may have left more in the kernel, and shared its waking well enough.
const READS_PER_TURN_MAX: u32 = 128;
const HURRY: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reactor_naps_only_while_much_is_read_and_nobody_waits() {
        let (mut naps, now) = (Naps::default(), Tick::default());
        let naps_after = |naps: &mut Naps, reads, now| {
            (0..reads).for_each(|_| naps.count_read());
            naps.take(now)
        };
        assert!(!naps_after(&mut naps, 99, now));
        assert!(naps_after(&mut naps, 1, now));
        assert!(!naps_after(&mut naps, 0, now), "a nap that gathered nothing is the last");
        assert!(!naps_after(&mut naps, READS_PER_TURN_MAX, now));
        naps.hurry(now);
        assert!(!naps_after(&mut naps, 1, now));
        naps.pass(Tick::LENGTH);
        assert!(naps_after(&mut naps, 1, now + HURRY));
        naps.pass(Tick::LENGTH);
        assert!(!naps_after(&mut naps, 1, now + HURRY));
    }
}
