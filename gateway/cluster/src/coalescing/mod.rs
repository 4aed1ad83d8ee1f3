//! Turning a burst of events with one `coalesce_key` into its first and its last, before the log.
//!
//! An event that finds no window open for its key goes out at once, and opens one. Those that follow
//! are held, each in the place of the one before. When the window ends, the event that is held goes
//! out and the next window begins.
//!
//! A burst may come in through several nodes, so an event is never held by its own node alone: it
//! could then come out after a newer one. On a bus, each node coalesces what it hears, in front of
//! its own history. [With an engine](engine), all nodes hold an event and one of them stores it.

mod engine;
mod rank;
mod windows;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use doorbell_core::{ChannelName, Error, Publish, PublishResult, Published};
pub(crate) use engine::describe;
use parking_lot::Mutex;
use rank::{Rank, stamp_of};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use windows::{Key, Windows};

use crate::local::LocalPeers;
use crate::{Log, Metrics, wait_for_room};

pub struct Coalescer {
    log: Arc<dyn Log>,
    local: LocalPeers,
    route: Route,
    /// Held while events go to the log in memory, so that a release keeps its place among them.
    windows: Mutex<Windows>,
    /// Cleared when the process is about to end.
    is_holding: AtomicBool,
    is_due_sooner: Notify,
    metrics: Arc<Metrics>,
}

pub(crate) enum Route {
    Alone,
    Bus,
    Engine(engine::Nodes),
}

/// Follows one event of a durable source, which may be acknowledged only once it has gone out.
pub struct Watch {
    key: Key,
    channel: ChannelName,
    idempotency_key: String,
    published: Instant,
    /// Known once this node has heard the event.
    number: Option<u64>,
}

type Results = Vec<Result<Published, Error>>;

impl Coalescer {
    pub(crate) fn new(
        log: Arc<dyn Log>,
        local: LocalPeers,
        route: Route,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let (windows, is_holding, is_due_sooner) = (Mutex::default(), true.into(), Notify::new());
        Arc::new(Self { log, local, route, windows, is_holding, is_due_sooner, metrics })
    }

    /// Publishes or holds each of `batch`, in order. One that is held has no position and no id.
    pub async fn append(&self, batch: &[Publish]) -> Results {
        let is_plain = batch.iter().all(|publish| publish.coalescing.is_none());
        match &self.route {
            Route::Alone if !is_plain => self.append_here(batch),
            Route::Engine(nodes) if !is_plain => {
                Box::pin(self.append_to_engine(nodes, batch)).await
            }
            // On a bus, nobody knows yet whether an event with a key will be held.
            _ => {
                let id = |publish: &Publish| publish.id.filter(|_| publish.coalescing.is_none());
                let results = self.log.append(batch).await.into_iter().zip(batch);
                results
                    .map(|(result, publish)| {
                        result.map(|position| Published { position, id: id(publish) })
                    })
                    .collect()
            }
        }
    }

    /// Lets out all that this node holds, and holds nothing more. It is for a process that is about to
    /// end. If the engine is down it gives up, and the clients are told of that gap as of any other.
    pub async fn stop_holding(&self) {
        self.is_holding.store(false, SeqCst);
        let deadline = Instant::now() + STOPPING_MAX;
        while self.awaits_own_event() | self.change(|windows| windows.release_early(Instant::now()))
        {
            if Instant::now() > deadline {
                return tracing::warn!("events that were held for coalescing could not go out");
            }
            sleep(STOPPING_CHECK_INTERVAL).await;
        }
    }

    pub fn hold_again(&self) {
        self.is_holding.store(true, SeqCst);
    }

    /// Whether an event, or a later one that stands for it, has reached the log.
    pub fn has_gone_out(&self, watch: &mut Watch) -> bool {
        let windows = self.windows.lock();
        // An event that never comes back from the broker is a gap, and is told as one.
        let is_heard = || {
            self.local.memory.first_result(&watch.channel, &watch.idempotency_key).is_some()
                || watch.published.elapsed() > HEARING_MAX
        };
        watch.number = watch.number.or_else(|| is_heard().then(|| windows.last_number(&watch.key)));
        watch.number.is_some_and(|number| windows.has_gone_out(&watch.key, number))
    }

    /// Appends to the log in memory: on a node that is alone, and on a bus for what has been heard.
    pub(crate) fn append_here(&self, batch: &[Publish]) -> Results {
        let (memory, mut results) = (&self.local.memory, Vec::with_capacity(batch.len()));
        for run in batch.chunk_by(|one, next| one.coalescing.or(next.coalescing).is_none()) {
            match run {
                [publish] if let Some(coalescing) = publish.coalescing => {
                    results.push(self.change(|it| self.offer(it, publish, coalescing.window)))
                }
                _ => results.extend(memory.append_now(run).into_iter().zip(run).map(published)),
            }
        }
        results
    }

    /// Messages from the broker may have been lost. To be called before the clients are told.
    pub(crate) fn handle_gap(&self) {
        self.change(|windows| match &self.route {
            Route::Engine(nodes) => {
                nodes.awaited.lock().clear();
                windows.doubt()
            }
            // Release all held events now. A client reloads its state when it is told of the gap,
            // and an event released after that could be older than the reloaded state.
            _ => {
                while windows.release_early(Instant::now()) {
                    self.release_here(windows, usize::MAX);
                }
            }
        })
    }

    fn offer(
        &self,
        windows: &mut Windows,
        publish: &Publish,
        length: Duration,
    ) -> Result<Published, Error> {
        if let Some(first) = self.first_result(publish) {
            return Ok(first);
        }
        let (key, now) = (Key::of(publish), Instant::now());
        if windows.would_hold(&key, publish, now, self.bytes_max()) {
            self.hold(windows, &key, publish.clone(), true, now);
            return Ok(Published::default());
        }
        let mut publish = publish.clone();
        if let Some(replaced @ 1..) =
            windows.pass(&key, Rank::of(&publish), length, now, self.bytes_max())
        {
            Arc::make_mut(&mut publish.content).publication.coalesced = replaced.saturating_add(1);
        }
        windows.set_last_id(&key, publish.id);
        published((
            self.local.memory.append_now(std::slice::from_ref(&publish)).remove(0),
            &publish,
        ))
    }

    /// The answer to a publish that repeats an idempotency key. Such a one must replace no newer event.
    fn first_result(&self, Publish { channel, content, id, .. }: &Publish) -> Option<Published> {
        let position = self.local.memory.first_result(channel, &content.idempotency_key)?;
        Some(Published { position, id: id.filter(|_| position.is_some()) })
    }

    fn hold(
        &self,
        windows: &mut Windows,
        key: &Key,
        publish: Publish,
        is_own: bool,
        earliest: Instant,
    ) {
        let used = publish.content.idempotency_key.clone();
        if used.is_empty() || self.local.memory.remember_key(&publish.channel, used, None) {
            self.metrics.events_held.inc();
            windows.hold(key, publish, is_own, earliest);
        }
    }

    /// Ends the windows as they fall due, for ever.
    pub async fn keep_releasing(self: Arc<Self>) {
        loop {
            let next_due = self.windows.lock().next_due();
            tokio::select! {
                biased;
                () = sleep_until(next_due.unwrap_or_else(Instant::now)), if next_due.is_some() => {}
                () = self.is_due_sooner.notified() => continue,
            }
            wait_for_room(&self.local.shared.hub, &self.local.options).await;
            match &self.route {
                Route::Engine(nodes) => self.release_to_engine(nodes).await,
                _ => self.change(|windows| self.release_here(windows, RELEASES_AT_ONCE)),
            }
        }
    }

    fn release_here(&self, windows: &mut Windows, count: usize) {
        let now = Instant::now();
        let (keys, releases): (Vec<_>, Vec<_>) =
            windows.take_due(now, false, count).into_iter().unzip();
        self.local.memory.append_now(&releases);
        for (key, release) in keys.iter().zip(&releases) {
            windows.came_out(key, stamp_of(release), release.content.publication.coalesced, now);
            windows.set_last_id(key, release.id);
        }
    }

    /// Runs `work` on the windows. Then wakes the releasing task if a window is now due sooner, and
    /// updates the metric of their memory.
    fn change<T>(&self, work: impl FnOnce(&mut Windows) -> T) -> T {
        let mut windows = self.windows.lock();
        let (before, result) = (windows.next_due(), work(&mut windows));
        if windows.next_due().is_some_and(|due| before.is_none_or(|before| due < before)) {
            self.is_due_sooner.notify_one();
        }
        self.metrics.coalescing_bytes.set(windows.bytes() as i64);
        result
    }

    /// The memory that the windows may take. An event that does not fit goes out at once, so zero
    /// turns holding off.
    fn bytes_max(&self) -> usize {
        if self.is_holding.load(SeqCst) {
            self.local.options.get().limits.coalescing_bytes
        } else {
            0
        }
    }
}

impl Watch {
    /// For a publish that has just succeeded, and has an idempotency key. `None` if it is not held.
    pub fn of(publish: &Publish, answer: &Published) -> Option<Self> {
        publish.coalescing.filter(|_| answer.position.is_none()).map(|_| Self {
            key: Key::of(publish),
            channel: publish.channel.clone(),
            idempotency_key: publish.content.idempotency_key.clone(),
            published: Instant::now(),
            number: None,
        })
    }
}

fn published((result, publish): (PublishResult, &Publish)) -> Result<Published, Error> {
    result.map(|position| Published { position, id: publish.id })
}

const RELEASES_AT_ONCE: usize = 256;
const STOPPING_MAX: Duration = Duration::from_secs(5);
const STOPPING_CHECK_INTERVAL: Duration = Duration::from_millis(10);
const HEARING_MAX: Duration = Duration::from_secs(30);
