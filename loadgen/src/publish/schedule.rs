//! Which event is due when, for whom, and on which lane. No clock or network appears here.
//!
//! Order is promised only for calls that follow each other, so each user keeps to one line, which
//! makes one call at a time. User `u` is on line `u % lines`, and line `l` on lane `l % personal`.
//! Broadcasts have lanes of their own, so that a large one never holds up a personal event on our side.

use std::ops::Range;

use crate::clock::{Moment, nth_at_rate};
use crate::event::Stamp;
use crate::plan::{Broadcasts, Plan, Role, Route};

/// How many lanes of each kind a plan has. Lane `l` leads to gateway `l % gateways`.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub personal: u32,
    pub broadcast: u32,
    /// Of personal events, on all lanes together.
    lines: u32,
}

impl Lanes {
    pub fn of(plan: &Plan) -> Self {
        let gateways = plan.gateways.len() as u32;
        match plan.route {
            Route::Api { clustered, .. } => {
                let users = plan.connections.div_ceil(gateways);
                // A batch is drawn from one line, which must have users enough that few come twice.
                let lines = plan.batch.map_or(users, |events| (users / events / 10).max(8));
                let broadcast = if clustered { 1 } else { gateways };
                Self { personal: gateways, broadcast, lines: lines * gateways }
            }
            Route::Bus { .. } => Self { personal: 1, broadcast: 1, lines: 1 },
        }
    }
}

/// Events that are due together, and the lanes that must each carry them.
pub struct Call {
    pub due: Moment,
    pub lanes: Range<u32>,
    pub line: u32,
    pub stamps: Vec<Stamp>,
}

/// A run's calls in the order that they are due.
pub struct Schedule {
    start: Moment,
    lanes: Lanes,
    batch: u32,
    rate: u32,
    /// The personal events that are still to come.
    events: Range<u64>,
    /// For each user that is sent personal events, how many it has been sent.
    sent: Vec<u32>,
    broadcasts: Broadcasts,
    broadcasts_sent: u32,
}

impl Schedule {
    /// The calls of the event phase.
    pub fn events(plan: &Plan, start: Moment) -> Self {
        let broadcasts =
            if plan.broadcasts.are_last { Broadcasts::default() } else { plan.broadcasts };
        Self { events: 0..plan.turns_at(plan.rate), broadcasts, ..Self::broadcasts(plan, start) }
    }

    /// The broadcasts alone.
    pub fn broadcasts(plan: &Plan, start: Moment) -> Self {
        Self {
            start,
            lanes: Lanes::of(plan),
            batch: plan.batch.unwrap_or(1),
            rate: plan.rate,
            events: 0..0,
            sent: vec![0; plan.users(Role::Slow).end as usize],
            broadcasts: plan.broadcasts,
            broadcasts_sent: 0,
        }
    }

    fn personal_call(&mut self, due: Moment) -> Call {
        let (users, stride) = (self.sent.len() as u32, self.lanes.lines);
        // Drawn by way of a user, so that a line is as likely as its users are many.
        let line = fastrand::u32(..users) % stride;
        let stamp = |_| {
            let user = line + stride * fastrand::u32(..(users - line).div_ceil(stride));
            let seq = self.sent[user as usize];
            self.sent[user as usize] += 1;
            Stamp { to: Some(user), seq, due }
        };
        let stamps = self.events.by_ref().take(self.batch as usize).map(stamp).collect();
        let lane = line % self.lanes.personal;
        Call { due, lanes: lane..lane + 1, line, stamps }
    }

    fn broadcast_call(&mut self, due: Moment) -> Call {
        let together = if self.broadcasts.interval.is_zero() { self.batch } else { 1 };
        let numbers =
            self.broadcasts_sent..self.broadcasts.count.min(self.broadcasts_sent + together);
        self.broadcasts_sent = numbers.end;
        let Lanes { personal, broadcast, .. } = self.lanes;
        let stamps = numbers.map(|seq| Stamp { to: None, seq, due }).collect();
        Call { due, lanes: personal..personal + broadcast, line: 0, stamps }
    }
}

impl Iterator for Schedule {
    type Item = Call;

    fn next(&mut self) -> Option<Call> {
        let Broadcasts { count, at, interval, .. } = self.broadcasts;
        let personal = (!self.events.is_empty()).then(|| nth_at_rate(self.events.start, self.rate));
        let broadcast =
            (self.broadcasts_sent < count).then(|| at + interval * self.broadcasts_sent);
        let next = personal.into_iter().chain(broadcast).min()?;
        Some(match personal == Some(next) {
            true => self.personal_call(self.start + next),
            false => self.broadcast_call(self.start + next),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn calls_come_on_time_and_each_user_is_numbered_on_one_line() {
        let (start, millis) = (Moment::default(), Duration::from_millis);
        let schedule = Schedule {
            start,
            lanes: Lanes { personal: 2, broadcast: 2, lines: 4 },
            batch: 10,
            rate: 100,
            events: 0..35,
            sent: vec![0; 6],
            broadcasts: Broadcasts {
                count: 2,
                payload_bytes: 0,
                at: millis(150),
                interval: millis(100),
                are_last: false,
            },
            broadcasts_sent: 0,
        };
        let calls: Vec<_> = schedule.collect();
        let shape = calls.iter().map(|call| ((call.due - start).as_millis(), call.stamps.len()));
        let expected = [(0, 10), (100, 10), (150, 1), (200, 10), (250, 1), (300, 5)];
        assert_eq!(shape.collect::<Vec<_>>(), expected);

        let mut counts = std::collections::HashMap::new();
        for call in &calls {
            for stamp in &call.stamps {
                let place = stamp.to.map_or((2..4, 0), |user| (user % 2..user % 2 + 1, user % 4));
                assert_eq!((call.lanes.clone(), call.line), place);
                let count = counts.entry(stamp.to).or_insert(0);
                assert_eq!(std::mem::replace(count, stamp.seq + 1), stamp.seq);
            }
        }
    }
}
