//! How many calls a lane may have under way.
//!
//! Each call beyond the most so far opens a connection. With TLS that takes the publishing thread
//! longer than several calls do. Opened all at once, connections would delay the calls, and each
//! delayed call would open another.

use std::time::Duration;

use tokio::time::Instant;

pub struct Callers {
    opened: usize,
    max: usize,
    /// The least time from one new connection to the next.
    gap: Duration,
    next_opening: Instant,
}

impl Callers {
    pub fn new(max: usize, gap: Duration) -> Self {
        Self { opened: 0, max, gap, next_opening: Instant::now() }
    }

    /// Whether one more call may begin now, beside those under way.
    pub fn admit(&mut self, under_way: usize, now: Instant) -> bool {
        if under_way == self.opened && self.next_opening().is_some_and(|next| next <= now) {
            self.opened += 1;
            self.next_opening = now + self.gap;
        }
        under_way < self.opened
    }

    /// When another connection may be opened, if ever.
    pub fn next_opening(&self) -> Option<Instant> {
        (self.opened < self.max).then_some(self.next_opening)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_open_a_gap_apart_and_are_used_again_at_once() {
        let gap = Duration::from_millis(2);
        let mut callers = Callers::new(2, gap);
        let now = Instant::now();
        assert!(callers.admit(0, now));
        assert!(!callers.admit(1, now));
        assert!(callers.admit(0, now));
        assert_eq!(callers.next_opening(), Some(now + gap));
        assert!(callers.admit(1, now + gap));
        assert!(!callers.admit(2, now + gap * 9));
        assert_eq!(callers.next_opening(), None);
    }
}
