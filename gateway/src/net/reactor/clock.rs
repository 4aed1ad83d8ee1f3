//! A reactor's time.

use std::time::Duration;

use poller::Tick;

/// A reading of both clocks.
#[derive(Clone, Copy, Default)]
pub struct Now {
    /// Since any fixed moment.
    pub monotonic: Duration,
    pub unix: Duration,
}

/// Time as it counts against clients, which is only while we were running.
///
/// If the process is stopped, swapped out or starved for a minute, every deadline in that minute
/// would fall due at once, though no client could have been heard. So a gap between two turns
/// counts for no more than a moment. Tokens expire by the wall clock, which has no such mercy.
#[derive(Default)]
pub struct Clock {
    last: Now,
    running: Duration,
}

impl Clock {
    /// Returns how much time has passed, in whole ticks.
    pub fn advance(&mut self, now: Now) -> Duration {
        let before = self.tick();
        self.running += now.monotonic.saturating_sub(self.last.monotonic).min(GAP_MAX);
        self.last = now;
        self.tick() - before
    }

    pub fn tick(&self) -> Tick {
        Tick::at(self.running)
    }

    pub fn unix(&self) -> Duration {
        self.last.unix
    }

    /// The first tick that starts after the Unix time `moment`.
    pub fn tick_after(&self, moment: Duration) -> Tick {
        Tick::at(self.running + moment.saturating_sub(self.last.unix)) + Tick::LENGTH
    }

    pub fn until_next_tick(&self) -> Duration {
        Tick::until_next(self.running)
    }
}

/// Several times the longest sleep.
const GAP_MAX: Duration = Duration::from_millis(200);
