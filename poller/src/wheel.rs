//! One timer per slot, at eight bytes each and constant cost to set, clear or fire.

use crate::arena::Chunked;
use crate::slots::CHUNK;
use crate::tick::Tick;

/// A ring of buckets, one per tick, each a circular list of slots linked by index.
///
/// The first `BUCKETS` nodes are the heads of the lists, and the rest are the slots. A node that
/// is in no list links to itself, so unlinking needs no case for the ends.
pub(crate) struct Wheel {
    nodes: Chunked<Links, CHUNK>,
    /// Every bucket before this one is empty.
    cursor: Tick,
}

#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

impl Wheel {
    pub(crate) fn new() -> Self {
        let mut wheel = Self { nodes: Chunked::default(), cursor: Tick::default() };
        wheel.grow_to(BUCKETS - 1);
        wheel
    }

    /// Replaces the slot's timer. One beyond the ring's reach is set at its edge.
    pub(crate) fn set(&mut self, slot: u32, due: Tick) {
        self.clear(slot);
        let node = BUCKETS + slot;
        let head = due.0.clamp(self.cursor.0, self.cursor.0.saturating_add(BUCKETS - 1)) % BUCKETS;
        let tail = self.nodes[head].previous;
        self.nodes[node] = Links { previous: tail, next: head };
        self.nodes[tail].next = node;
        self.nodes[head].previous = node;
    }

    pub(crate) fn clear(&mut self, slot: u32) {
        let node = BUCKETS + slot;
        self.grow_to(node);
        let Links { previous, next } = self.nodes[node];
        self.nodes[previous].next = next;
        self.nodes[next].previous = previous;
        self.nodes[node] = Links { previous: node, next: node };
    }

    /// Clears and returns the slot whose timer has been due longest.
    pub(crate) fn pop(&mut self, now: Tick) -> Option<u32> {
        loop {
            let head = self.cursor.0 % BUCKETS;
            let first = self.nodes[head].next;
            if first != head {
                self.clear(first - BUCKETS);
                return Some(first - BUCKETS);
            }
            if self.cursor >= now {
                return None;
            }
            self.cursor.0 += 1;
        }
    }

    fn grow_to(&mut self, node: u32) {
        for added in self.nodes.len()..=node {
            self.nodes.push(Links { previous: added, next: added });
        }
    }
}

/// A reach of 204 seconds, beyond any usual heartbeat or timeout.
const BUCKETS: u32 = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    fn due(wheel: &mut Wheel, now: u32) -> Vec<u32> {
        std::iter::from_fn(|| wheel.pop(Tick(now))).collect()
    }

    #[test]
    fn timers_fire_once_in_order_and_only_as_last_set() {
        let mut wheel = Wheel::new();
        for (slot, tick) in [(0, 5), (1, 3), (2, 3), (3, 4), (0, 9)] {
            wheel.set(slot, Tick(tick));
        }
        wheel.clear(3);
        assert_eq!(due(&mut wheel, 2), [0; 0]);
        assert_eq!(due(&mut wheel, 8), [1, 2]);
        wheel.set(7, Tick(1));
        assert_eq!(due(&mut wheel, 9), [7, 0]);
    }

    #[test]
    fn a_distant_timer_fires_at_the_edge_of_the_ring() {
        let mut wheel = Wheel::new();
        wheel.set(0, Tick(BUCKETS + 1));
        assert_eq!(due(&mut wheel, BUCKETS - 2), [0; 0]);
        assert_eq!(due(&mut wheel, BUCKETS - 1), [0]);
    }
}
