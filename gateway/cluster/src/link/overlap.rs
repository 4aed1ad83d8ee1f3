//! Passing a subscription from one process to the next, with no message lost or repeated.
//!
//! Two subscribers may see two publishers' messages interleaved differently, so no marker can cut
//! the stream. Instead both subscribe for a while, and take these steps in turn, each after a round
//! trip to the broker:
//!
//! 1. The new process subscribes, and discards what comes.
//! 2. The old one starts to count the messages that it consumes, by their digests.
//! 3. The new one starts to keep what comes. The old one will still get all that was discarded.
//! 4. The old one stops consuming. What it consumed of the kept messages is in its count.
//! 5. The new one delivers what it kept and what follows, less what the old one counted.
//!
//! Equal messages can stand in for each other, with one exception. A message that the new process
//! discarded may or may not be in the count. If an equal one follows, nobody can know whether it
//! was consumed, so it is delivered and reported as a [`Signal::MaybeRepeated`].

use std::collections::HashMap;

use siphasher::sip::SipHasher13;

use super::Signal;

#[derive(Default)]
pub struct Overlap {
    flow: Flow,
    /// The messages counted since step 1 or 2. `None` if they are not being counted, or cannot be
    /// relied on, because the link broke or they were too many.
    counted: Option<Vec<u64>>,
    held: Vec<Signal>,
    held_bytes: usize,
    repeats: HashMap<u64, Repeats>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Flow {
    #[default]
    Open,
    Discarding,
    Holding,
}

#[derive(Default)]
struct Repeats {
    certain: u32,
    doubtful: u32,
}

impl Overlap {
    /// Step 1, and what an old process does once it has been replaced.
    pub fn discard(&mut self) {
        *self = Self { flow: Flow::Discarding, ..Self::default() };
    }

    /// Whether this process is the one that acts on what comes.
    pub fn is_open(&self) -> bool {
        self.flow == Flow::Open
    }

    pub fn count(&mut self) {
        self.counted = Some(Vec::new());
    }

    /// For when a step's round trip has failed.
    pub fn lose_count(&mut self) {
        self.counted = None;
    }

    pub fn hold(&mut self) {
        self.flow = Flow::Holding;
    }

    pub fn counted(&self) -> Option<Vec<u64>> {
        self.counted.clone()
    }

    /// For an old process that goes on after all. Returns what was held.
    pub fn reopen(&mut self) -> Vec<Signal> {
        (self.flow, self.counted, self.held_bytes) = (Flow::Open, None, 0);
        std::mem::take(&mut self.held)
    }

    /// Step 5. Returns what was held, to be passed again. Unless both counts are sure, that is no
    /// message, and the link's coming up is reported as the gap that it usually is.
    pub fn take_over(&mut self, consumed: Option<Vec<u64>>) -> Vec<Signal> {
        let counts = consumed.zip(self.counted.take());
        let mut held = self.reopen();
        let (Some((consumed, discarded)), Some(first @ Signal::Up)) = (counts, held.first_mut())
        else {
            held.retain(|signal| !matches!(signal, Signal::Message(..)));
            return held;
        };
        *first = Signal::Resumed;
        consumed.into_iter().for_each(|it| self.repeats.entry(it).or_default().certain += 1);
        for digest in discarded {
            if let Some(repeats) = self.repeats.get_mut(&digest).filter(|found| found.certain > 0) {
                (repeats.certain, repeats.doubtful) = (repeats.certain - 1, repeats.doubtful + 1);
            }
        }
        held
    }

    /// For when nothing that the old process consumed can still be on its way.
    pub fn forget_repeats(&mut self) {
        self.repeats = HashMap::new();
    }

    /// Passes `signal` to `deliver`, keeps it for later, or drops it.
    pub fn pass(&mut self, signal: Signal, mut deliver: impl FnMut(Signal)) {
        let mut doubt = None;
        match &signal {
            Signal::Message(..) if self.repeats.is_empty() && self.counted.is_none() => {}
            Signal::Message(subject, body) => {
                let digest = SipHasher13::new_with_keys(*subject as u64, 0).hash(body);
                match self.repeats.get_mut(&digest) {
                    Some(Repeats { certain: left @ 1.., .. }) => return *left -= 1,
                    Some(Repeats { doubtful: left @ 1.., .. }) => {
                        *left -= 1;
                        doubt = Some(Signal::MaybeRepeated(*subject, body.clone()));
                    }
                    _ => {}
                }
                if let (Some(counted), false) = (&mut self.counted, self.flow == Flow::Holding) {
                    counted.push(digest);
                    self.counted.take_if(|counted| counted.len() > COUNTED_MAX);
                }
            }
            _ if self.flow != Flow::Holding => self.counted = None,
            _ => {}
        }
        for signal in std::iter::once(signal).chain(doubt) {
            match (self.flow, &signal) {
                (Flow::Open, _) => deliver(signal),
                (Flow::Holding, _) => self.keep(signal),
                (Flow::Discarding, Signal::Message(..) | Signal::Gap) => {}
                // Only the state of the link matters, and the last signal tells it.
                (Flow::Discarding, _) => self.held = vec![signal],
            }
        }
    }

    fn keep(&mut self, signal: Signal) {
        self.held_bytes += signal.bytes();
        if signal.bytes() == 0 || self.held_bytes <= HELD_BYTES_MAX {
            self.held.push(signal);
        } else if self.held.last() != Some(&Signal::Gap) {
            self.held.push(Signal::Gap);
        }
    }
}

/// As much as the queue behind it holds by default.
const HELD_BYTES_MAX: usize = 64 << 20;
/// A second of the fastest bus. The overlap usually lasts a tenth of that.
const COUNTED_MAX: usize = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    fn message(body: char) -> Signal {
        Signal::Message(0, body.to_string().into())
    }

    /// What comes out for these messages. A doubt is a question mark.
    fn feed(overlap: &mut Overlap, signals: impl IntoIterator<Item = Signal>) -> String {
        let mut text = String::new();
        for signal in signals {
            overlap.pass(signal, |signal| match signal {
                Signal::Message(_, body) => text.push(body[0].into()),
                Signal::Resumed => {}
                _ => text.push('?'),
            });
        }
        text
    }

    /// What the new process delivers.
    fn overlap(consumed: &str, discarded: &str, kept: &str, later: &str) -> String {
        let (mut old, mut new) = (Overlap::default(), Overlap::default());
        new.discard();
        feed(&mut new, [Signal::Up]);
        old.count();
        assert_eq!(feed(&mut old, consumed.chars().map(message)), consumed);
        old.hold();
        assert_eq!(feed(&mut old, later.chars().map(message)), "");
        new.count();
        assert_eq!(feed(&mut new, discarded.chars().map(message)), "");
        new.hold();
        assert_eq!(feed(&mut new, kept.chars().map(message)), "");
        let held = new.take_over(old.counted());
        assert_eq!(held[0], Signal::Resumed);
        feed(&mut new, held.into_iter().chain(later.chars().map(message)))
    }

    #[test]
    fn what_the_old_process_consumed_is_dropped_in_any_interleaving() {
        assert_eq!(overlap("bcAd", "ab", "cBd", "Ae"), "Be");
    }

    #[test]
    fn equal_messages_are_dropped_only_as_often_as_they_were_consumed() {
        assert_eq!(overlap("xx", "", "xxx", "x"), "xx");
    }

    #[test]
    fn twin_of_a_discarded_message_is_delivered_with_a_doubt() {
        assert_eq!(overlap("xx", "x", "xx", "x"), "x?x");
    }

    #[test]
    fn break_in_the_link_becomes_a_gap() {
        let mut old = Overlap::default();
        old.count();
        feed(&mut old, [message('a'), Signal::Down]);
        let mut new = Overlap::default();
        new.discard();
        feed(&mut new, [Signal::Up]);
        new.count();
        new.hold();
        feed(&mut new, [message('a')]);
        assert_eq!(new.take_over(old.counted()), [Signal::Up]);
    }
}
