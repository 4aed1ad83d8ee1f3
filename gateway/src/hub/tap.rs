//! Listeners that are not connections, and hear what the hub is given whether or not it has members.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use crate::protocol::Push;
use crate::protocol::api::Control;

/// It is called on any thread and under a shard's lock, so it must only queue, within a bound.
pub trait Tap: Send + Sync {
    /// Whether it wants the events of `channel`.
    fn wants(&self, channel: &str) -> bool;

    fn hear(&self, news: News);
}

#[derive(Clone, Copy)]
pub enum News<'a> {
    /// In the order that the channel's members get it.
    Event(&'a Push),
    /// A command for those in this channel.
    Order { channel: &'a str, control: &'a Control },
    /// Events were lost on the way to the hub.
    Gap,
}

/// While there is none, they cost a publish one load.
#[derive(Default)]
pub struct Taps {
    any: AtomicBool,
    all: RwLock<Vec<Weak<dyn Tap>>>,
}

impl Taps {
    pub fn add(&self, tap: &Arc<dyn Tap>) {
        let mut all = self.all.write();
        all.push(Arc::downgrade(tap));
        self.any.store(true, Relaxed);
    }

    pub fn want(&self, channel: &str) -> bool {
        let mut wanted = false;
        self.for_each(|tap| wanted |= tap.wants(channel));
        wanted
    }

    pub fn tell(&self, news: News) {
        self.for_each(|tap| match news {
            News::Event(push) if !tap.wants(&push.channel) => {}
            _ => tap.hear(news),
        });
    }

    fn for_each(&self, mut visit: impl FnMut(&dyn Tap)) {
        if !self.any.load(Relaxed) {
            return;
        }
        let mut stale = false;
        for tap in self.all.read().iter().map(Weak::upgrade) {
            stale |= tap.inspect(|tap| visit(&**tap)).is_none();
        }
        if stale {
            let mut all = self.all.write();
            all.retain(|tap| tap.strong_count() > 0);
            self.any.store(!all.is_empty(), Relaxed);
        }
    }
}
