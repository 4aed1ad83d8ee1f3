//! The digests of the messages that came in the last few seconds.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

#[derive(Default)]
pub struct Heard {
    /// The older first. For each digest, how many such messages no sender has listed yet.
    generations: [HashMap<u64, u32>; 2],
    /// How many of each have been listed as sent, and have not come.
    owed: HashMap<u64, u32>,
    /// A fair sample of the last `sampled_from` digests.
    sample: Vec<u64>,
    sampled_from: usize,
}

impl Heard {
    /// Returns whether the message was owed.
    pub fn add(&mut self, digest: u64) -> bool {
        let mut was_owed = false;
        if let Entry::Occupied(owed) = self.owed.entry(digest) {
            owed.replace_entry_with(|_, count| (count > 1).then(|| count - 1));
            was_owed = true;
        }
        if self.generations[1].len() >= GENERATION_MAX {
            self.age();
        }
        *self.generations[1].entry(digest).or_default() += u32::from(!was_owed);

        self.sampled_from += 1;
        if self.sample.len() < SAMPLE_MAX {
            self.sample.push(digest);
        } else if let Some(slot) = self.sample.get_mut(fastrand::usize(..self.sampled_from)) {
            *slot = digest;
        }
        was_owed
    }

    /// Ticks off a message that its sender has listed. If it has not come, it is owed from now on.
    pub fn tick_off(&mut self, digest: u64) -> bool {
        let mut counts = self.generations.iter_mut().filter_map(|it| it.get_mut(&digest));
        let has_come = counts.find(|count| **count > 0).map(|count| *count -= 1).is_some();
        if !has_come {
            *self.owed.entry(digest).or_default() += 1;
        }
        has_come
    }

    pub fn has(&self, digest: u64) -> bool {
        self.generations.iter().any(|generation| generation.contains_key(&digest))
    }

    pub fn is_owed(&self, digest: u64) -> bool {
        self.owed.contains_key(&digest)
    }

    pub fn write_off_owed(&mut self) {
        self.owed = HashMap::new();
    }

    pub fn take_sample(&mut self) -> Vec<u64> {
        self.sampled_from = 0;
        std::mem::take(&mut self.sample)
    }

    /// Forgets what came before the last call of this.
    pub fn age(&mut self) {
        self.generations[0] = std::mem::take(&mut self.generations[1]);
    }
}

/// A second of the fastest bus, in 18 MB.
const GENERATION_MAX: usize = 900_000;
const SAMPLE_MAX: usize = 64;
