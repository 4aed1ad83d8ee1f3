//! Tables that grow without moving what they hold.
//!
//! Doubling a `Vec` of millions of records stalls its thread for the copy and leaves up to half of
//! it unused. These tables add one fixed chunk at a time.

use std::mem;
use std::ops::{Index, IndexMut};

/// Values under small, reused indices, allocated `CHUNK` at a time.
pub struct Arena<T, const CHUNK: usize> {
    cells: Chunked<Cell<T>, CHUNK>,
    /// The head of a list that runs through the vacant cells. It ends with [`NONE`].
    next_vacant: u32,
    len: usize,
}

enum Cell<T> {
    Occupied(T),
    Vacant { next: u32 },
}

impl<T, const CHUNK: usize> Arena<T, CHUNK> {
    /// Stores `value` under the index vacated last, or else a new one.
    pub fn insert(&mut self, value: T) -> u32 {
        if self.next_vacant == NONE {
            self.add_vacant();
        }
        let index = self.next_vacant;
        match mem::replace(&mut self.cells[index], Cell::Occupied(value)) {
            Cell::Vacant { next } => self.next_vacant = next,
            Cell::Occupied(_) => unreachable!("the vacant list holds only vacant cells"),
        }
        self.len += 1;
        index
    }

    /// Adds a vacant cell at the end, which the next insertion takes.
    pub(crate) fn add_vacant(&mut self) {
        let next = mem::replace(&mut self.next_vacant, self.cells.len());
        self.cells.push(Cell::Vacant { next });
    }

    /// Takes the value at `index` out, if there is one.
    pub fn remove(&mut self, index: u32) -> Option<T> {
        self.get(index)?;
        let vacant = Cell::Vacant { next: mem::replace(&mut self.next_vacant, index) };
        self.len -= 1;
        match mem::replace(&mut self.cells[index], vacant) {
            Cell::Occupied(value) => Some(value),
            Cell::Vacant { .. } => unreachable!("the cell was just seen occupied"),
        }
    }

    /// The value at `index`.
    pub fn get(&self, index: u32) -> Option<&T> {
        match self.cells.get(index)? {
            Cell::Occupied(value) => Some(value),
            Cell::Vacant { .. } => None,
        }
    }

    /// The value at `index`.
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        match self.cells.get_mut(index)? {
            Cell::Occupied(value) => Some(value),
            Cell::Vacant { .. } => None,
        }
    }

    /// The values, in index order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        (0..self.end()).filter_map(|index| self.get(index))
    }

    /// How many values there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no value.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// One more than the highest index ever given out.
    pub fn end(&self) -> u32 {
        self.cells.len()
    }
}

impl<T, const CHUNK: usize> Default for Arena<T, CHUNK> {
    fn default() -> Self {
        Self { cells: Chunked::default(), next_vacant: NONE, len: 0 }
    }
}

impl<T, const CHUNK: usize> Index<u32> for Arena<T, CHUNK> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the index is occupied")
    }
}

impl<T, const CHUNK: usize> IndexMut<u32> for Arena<T, CHUNK> {
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the index is occupied")
    }
}

const NONE: u32 = u32::MAX;

/// An array that only grows.
pub(crate) struct Chunked<T, const CHUNK: usize> {
    chunks: Vec<Vec<T>>,
    len: u32,
}

impl<T, const CHUNK: usize> Chunked<T, CHUNK> {
    pub(crate) fn push(&mut self, value: T) {
        let chunk = self.len as usize / CHUNK;
        if chunk == self.chunks.len() {
            // Most small tables stay small, so the first chunk grows as it is used.
            self.chunks.reserve_exact(usize::from(chunk == 0));
            self.chunks.push(Vec::with_capacity(if chunk == 0 { 1 } else { CHUNK }));
        }
        self.chunks[chunk].push(value);
        self.len += 1;
    }

    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        self.chunks.get(index as usize / CHUNK)?.get(index as usize % CHUNK)
    }

    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.chunks.get_mut(index as usize / CHUNK)?.get_mut(index as usize % CHUNK)
    }

    pub(crate) fn len(&self) -> u32 {
        self.len
    }
}

impl<T, const CHUNK: usize> Default for Chunked<T, CHUNK> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T, const CHUNK: usize> Index<u32> for Chunked<T, CHUNK> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the index is below the length")
    }
}

impl<T, const CHUNK: usize> IndexMut<u32> for Chunked<T, CHUNK> {
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).expect("the index is below the length")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vacated_indices_are_used_before_the_table_grows() {
        let mut arena = Arena::<char, 2>::default();
        let indices: Vec<u32> = "abcde".chars().map(|letter| arena.insert(letter)).collect();
        assert_eq!(indices, [0, 1, 2, 3, 4]);
        assert_eq!(
            (arena.remove(1), arena.remove(3), arena.remove(3)),
            (Some('b'), Some('d'), None)
        );
        assert_eq!([arena.insert('x'), arena.insert('y'), arena.insert('z')], [3, 1, 5]);
        assert_eq!(arena.values().collect::<String>(), "aycxez");
    }
}
