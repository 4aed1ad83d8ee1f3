//! Coarse time, small enough to keep in every connection.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A moment, in steps of [`Tick::LENGTH`] since an origin of the caller's choice.
///
/// The range is 6.8 years, after which time stands still.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub(crate) u32);

impl Tick {
    /// Fine enough for timeouts, and coarse enough that an idle loop sleeps.
    pub const LENGTH: Duration = Duration::from_millis(LENGTH_MS as u64);

    /// Later than every other tick.
    pub const NEVER: Self = Self(u32::MAX);

    /// The tick that is under way `elapsed` after the origin.
    pub fn at(elapsed: Duration) -> Self {
        Self(u32::try_from(elapsed.as_millis() / LENGTH_MS).unwrap_or(u32::MAX))
    }

    /// The time from `elapsed` after the origin until the next tick starts.
    pub fn until_next(elapsed: Duration) -> Duration {
        Self::LENGTH - Duration::from_millis((elapsed.as_millis() % LENGTH_MS) as u64)
    }
}

impl Add<Duration> for Tick {
    type Output = Self;

    /// Rounds up to whole ticks.
    fn add(self, span: Duration) -> Self {
        let ticks = span.as_millis().div_ceil(LENGTH_MS);
        Self(self.0.saturating_add(u32::try_from(ticks).unwrap_or(u32::MAX)))
    }
}

impl Sub for Tick {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Self::LENGTH.saturating_mul(self.0.saturating_sub(earlier.0))
    }
}

const LENGTH_MS: u128 = 50;
