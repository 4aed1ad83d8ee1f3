//! The messages of several subscriptions, in the order in which the server sent them.
//!
//! The client library has a queue for each subscription, which loses the order between them: a
//! publish could overtake the subscribe before it. But the library wakes a queue's reader as it
//! queues each message, before it looks at the next. So each reader here is a waker that passes the
//! message on at once.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::task::unconstrained;

/// Passes a subscription's messages on, until it is dropped.
pub struct Reader {
    subscriber: Mutex<Subscriber>,
    /// It is given `None` at the end.
    pass_on: Box<dyn Fn(Option<Message>) + Send + Sync>,
    waker: Waker,
}

/// Weak, since the subscriber holds the waker.
struct ReaderWaker(Weak<Reader>);

impl Reader {
    pub fn start(
        subscriber: Subscriber,
        pass_on: impl Fn(Option<Message>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let reader = Arc::new_cyclic(|reader| Self {
            subscriber: subscriber.into(),
            pass_on: Box::new(pass_on),
            waker: Arc::new(ReaderWaker(reader.clone())).into(),
        });
        reader.read();
        reader
    }

    fn read(&self) {
        // The library's task shares this thread, so whoever has the lock is further up this stack.
        let Some(mut subscriber) = self.subscriber.try_lock() else { return };
        let context = &mut Context::from_waker(&self.waker);
        while let Poll::Ready(message) = pin!(unconstrained(subscriber.next())).poll(context) {
            let has_ended = message.is_none();
            (self.pass_on)(message);
            if has_ended {
                return;
            }
        }
    }
}

impl Wake for ReaderWaker {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().inspect(|reader| reader.read());
    }
}
