//! Tables that grow without moving what they hold.
//!
//! Doubling a `Vec` of millions of records stalls its thread for the copy and leaves up to half of
//! it unused. These tables add one fixed chunk at a time.

use std::ops::{Index, IndexMut};

use slab::Slab;

/// Values under small, reused indices, allocated `CHUNK` at a time.
pub struct Arena<T, const CHUNK: usize> {
    chunks: Vec<Slab<T>>,
    /// The numbers of the chunks that are not full. The last takes the next value.
    with_room: Vec<u32>,
    len: u32,
    end: u32,
}

impl<T, const CHUNK: usize> Arena<T, CHUNK> {
    /// Stores `value` under a vacated index, or else the next new one.
    pub fn insert(&mut self, value: T) -> u32 {
        if self.with_room.is_empty() {
            // Most small tables stay small, so the first chunk grows as it is used.
            let is_first = self.chunks.is_empty();
            self.chunks.reserve_exact(is_first.into());
            self.with_room.push(self.chunks.len() as u32);
            self.chunks.push(Slab::with_capacity(if is_first { 1 } else { CHUNK }));
        }
        let number = self.with_room[self.with_room.len() - 1];
        let chunk = &mut self.chunks[number as usize];
        let index = number * CHUNK as u32 + chunk.insert(value) as u32;
        self.with_room.pop_if(|_| chunk.len() == CHUNK);
        (self.len, self.end) = (self.len + 1, self.end.max(index + 1));
        index
    }

    /// Takes the value at `index` out, if there is one.
    pub fn remove(&mut self, index: u32) -> Option<T> {
        let chunk = self.chunks.get_mut(index as usize / CHUNK)?;
        let value = chunk.try_remove(index as usize % CHUNK)?;
        self.with_room.extend((chunk.len() == CHUNK - 1).then_some(index / CHUNK as u32));
        self.len -= 1;
        Some(value)
    }

    /// The value at `index`.
    pub fn get(&self, index: u32) -> Option<&T> {
        self.chunks.get(index as usize / CHUNK)?.get(index as usize % CHUNK)
    }

    /// The value at `index`.
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.chunks.get_mut(index as usize / CHUNK)?.get_mut(index as usize % CHUNK)
    }

    /// The values, in index order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        (0..self.end()).filter_map(|index| self.get(index))
    }

    /// How many values there are.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether there is no value.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// One more than the highest index ever given out.
    pub fn end(&self) -> u32 {
        self.end
    }
}

impl<T, const CHUNK: usize> Default for Arena<T, CHUNK> {
    fn default() -> Self {
        Self { chunks: Vec::new(), with_room: Vec::new(), len: 0, end: 0 }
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
