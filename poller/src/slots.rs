//! Names for sockets that are safe to keep after the socket is gone.

use crate::arena::{Arena, Chunked};

/// Names one socket for its life, and nothing afterwards.
///
/// Descriptors and slots are reused at once, so a late timer, answer or event that carried only
/// one of those would reach a stranger. The generation tells the occupants of a slot apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SocketId {
    slot: u32,
    generation: u32,
}

impl SocketId {
    /// Rebuilds an id from its parts.
    pub fn new(slot: u32, generation: u32) -> Self {
        Self { slot, generation }
    }

    /// A small number that no other open socket of the same poller has.
    pub fn slot(self) -> u32 {
        self.slot
    }

    /// A number that no earlier socket in the slot had.
    pub fn generation(self) -> u32 {
        self.generation
    }

    /// The id as one number.
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.slot)
    }

    /// The inverse of [`to_bits`](Self::to_bits).
    pub fn from_bits(bits: u64) -> Self {
        Self { slot: bits as u32, generation: (bits >> 32) as u32 }
    }
}

/// Values under [`SocketId`]s.
pub(crate) struct Slots<T> {
    /// A `None` holds the place of one of `gaps`.
    values: Arena<Option<T>, CHUNK>,
    /// Slots that [`append`](Self::append) passed over, and that have not been used since.
    gaps: Vec<u32>,
    /// Kept apart from the values, because a generation must outlive its slot's vacancy.
    generations: Chunked<u32, CHUNK>,
    /// The generation of a slot's first occupant.
    pub(crate) first_generation: u32,
}

impl<T> Slots<T> {
    pub(crate) fn new() -> Self {
        let (values, gaps, generations) = Default::default();
        Self { values, gaps, generations, first_generation: 0 }
    }

    pub(crate) fn insert(&mut self, value: T) -> SocketId {
        let slot = self.gaps.pop().unwrap_or_else(|| self.values.insert(None));
        self.values[slot] = Some(value);
        if slot == self.generations.len() {
            self.generations.push(self.first_generation);
        }
        SocketId { slot, generation: self.generations[slot] }
    }

    /// Stores `value` under `id`, whose slot must be beyond all that have been used.
    pub(crate) fn append(&mut self, id: SocketId, value: T) {
        while self.end() < id.slot {
            self.gaps.push(self.values.insert(None));
            self.generations.push(self.first_generation);
        }
        assert_eq!(self.values.insert(Some(value)), id.slot, "slots are appended in order");
        self.generations.push(id.generation);
    }

    /// A generation that no slot has reached.
    pub(crate) fn unused_generation(&self) -> u32 {
        let generations = (0..self.end()).map(|slot| self.generations[slot]);
        generations.fold(self.first_generation, u32::max).wrapping_add(1)
    }

    pub(crate) fn remove(&mut self, id: SocketId) -> Option<T> {
        self.get(id)?;
        self.generations[id.slot] = id.generation.wrapping_add(1);
        self.values.remove(id.slot)?
    }

    pub(crate) fn get(&self, id: SocketId) -> Option<&T> {
        self.is_current(id).then(|| self.values.get(id.slot))??.as_ref()
    }

    pub(crate) fn get_mut(&mut self, id: SocketId) -> Option<&mut T> {
        self.is_current(id).then(|| self.values.get_mut(id.slot))??.as_mut()
    }

    pub(crate) fn occupant(&self, slot: u32) -> Option<SocketId> {
        self.values
            .get(slot)?
            .as_ref()
            .map(|_| SocketId { slot, generation: self.generations[slot] })
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len() - self.gaps.len()
    }

    pub(crate) fn end(&self) -> u32 {
        self.values.end()
    }

    fn is_current(&self, id: SocketId) -> bool {
        self.generations.get(id.slot) == Some(&id.generation)
    }
}

/// Slots added at a time: few enough that a chunk is allocated in microseconds.
pub(crate) const CHUNK: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_id_does_not_reach_the_next_occupant() {
        let mut slots = Slots::new();
        let old = slots.insert("ann");
        slots.remove(old);
        let new = slots.insert("bob");
        assert_eq!(old.slot(), new.slot());
        assert_eq!(slots.remove(old), None);
        assert_eq!((slots.get(old), slots.get(new)), (None, Some(&"bob")));
    }

    #[test]
    fn slots_that_an_append_passed_over_are_used_first() {
        let mut slots = Slots::new();
        slots.append(SocketId::new(2, 7), "ann");
        assert_eq!((slots.len(), slots.occupant(0)), (1, None));
        assert_eq!(["bob", "cat", "dan"].map(|user| slots.insert(user).slot()), [1, 0, 3]);
        assert_eq!((slots.len(), slots.get(SocketId::new(2, 7))), (4, Some(&"ann")));
    }
}
