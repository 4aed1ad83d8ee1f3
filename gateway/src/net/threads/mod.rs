//! The real threads: reactors on epoll and the system's clocks, and the workers that help them.

mod helpers;
mod sampler;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::thread::Thread;
use std::time::Instant;

use axum::Router;
use doorbell_core::clock;
use futures_util::future::{JoinAll, join_all};
use helpers::{Threads, work};
use poller::Epoll;
use prometheus_client::metrics::histogram::Histogram;
use sampler::sample;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use worker_pool::Pool;

use super::Handles;
use super::edge::{Edge, Step, Workers};
use super::reactor::{Mailbox, Now, Reactor};

/// Reactors that have their listeners and mailboxes, and are yet to start.
pub struct Reactors {
    networks: Vec<(Epoll, Wake, Arc<OnceLock<Thread>>)>,
    pub mailboxes: Arc<[Arc<Mailbox>]>,
}

/// Reactors that run, and the way to have each do something between two turns.
pub struct Running(Vec<(mpsc::Sender<Call>, Wake)>);

pub type Live = Reactor<Epoll>;
type Call = Box<dyn FnOnce(&mut Live) + Send>;
type Wake = Arc<dyn Fn() + Send + Sync>;

impl Reactors {
    /// One for each set of listeners.
    pub fn new(listeners: Vec<Vec<OwnedFd>>, mut io_uring: bool) -> io::Result<Self> {
        let network = |listeners| {
            let mut epoll = Epoll::new(listeners)?;
            if io_uring && let Err(error) = epoll.use_io_uring() {
                tracing::info!(%error, "this host has no io_uring, so writes are made one by one");
                io_uring = false;
            }
            let (end_wait, thread) = (epoll.waker()?, Arc::<OnceLock<Thread>>::default());
            let napper = thread.clone();
            let wake: Wake = Arc::new(move || {
                end_wait();
                napper.get().inspect(|thread| thread.unpark());
            });
            Ok((epoll, wake, thread))
        };
        let networks = listeners.into_iter().map(network).collect::<io::Result<Vec<_>>>()?;
        let mailbox = |wake: Wake| Arc::new(Mailbox::new(move || wake()));
        let mailboxes = networks.iter().map(|(_, wake, _)| mailbox(wake.clone())).collect();
        Ok(Self { mailboxes, networks })
    }

    /// Starts the threads, with the reactors frozen. `router` answers plain requests, of which
    /// those under `api_prefix` may be quick enough to start on a reactor.
    pub fn start(self, handles: &Handles, router: Router, api_prefix: &str) -> io::Result<Running> {
        let runtime = handles.options.get().runtime.clone();
        let mailboxes = self.mailboxes.clone();
        let run = move |batch: &mut _| work(batch, &mailboxes);
        let pool = Pool::new("worker", runtime.workers, runtime.queue_size, run)?;
        let helpers = Threads {
            pool: Arc::new(pool),
            control: Handle::current(),
            router,
            api_prefix: format!("{api_prefix}/").into(),
            mailboxes: self.mailboxes,
        };
        // TLS handshakes have workers of their own, so that connected clients' jobs never queue
        // behind a storm of them.
        let run = |batch: &mut Vec<Step>| batch.drain(..).for_each(Step::run);
        let pool = |_| Pool::new("tls", runtime.workers, runtime.queue_size, run).map(Arc::new);
        let handshakes = handles.options.get().tls.as_ref().map(pool).transpose()?;
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        let mut running = Vec::new();
        for (index, (epoll, wake, napper)) in self.networks.into_iter().enumerate() {
            let workers = handshakes.clone().map(|pool| Workers::new(pool, wake.clone()));
            let network = Edge::new(epoll, handles, workers);
            let mailbox = helpers.mailboxes[index].clone();
            let mut reactor =
                Reactor::new(index, handles.clone(), network, mailbox, Box::new(helpers.clone()));
            reactor.freeze();
            let (caller, calls) = mpsc::channel();
            let lag = handles.metrics.loop_lag_seconds.clone();
            let started =
                thread(&format!("reactor-{index}")).spawn(|| react(reactor, calls, lag))?;
            napper.get_or_init(|| started.thread().clone());
            running.push((caller, wake));
        }
        let handles = handles.clone();
        thread("sampler").spawn(move || sample(&handles, &helpers))?;
        Ok(Running(running))
    }
}

impl Running {
    /// Has each reactor call `work` on its own thread. They do so even if the result is dropped.
    pub fn each<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Live) -> T + Send + Clone + 'static,
    ) -> JoinAll<impl Future<Output = T>> {
        self.each_with(std::iter::repeat(()), move |reactor, ()| work(reactor))
    }

    /// Like [`each`](Self::each), with one of `inputs` for each reactor.
    pub fn each_with<I: Send + 'static, T: Send + 'static>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        work: impl Fn(&mut Live, I) -> T + Send + Clone + 'static,
    ) -> JoinAll<impl Future<Output = T>> {
        join_all(self.0.iter().zip(inputs).map(move |((caller, wake), input)| {
            let (work, (answer, answered)) = (work.clone(), oneshot::channel());
            let call: Call = Box::new(move |reactor| _ = answer.send(work(reactor, input)));
            let _ = caller.send(call);
            wake();
            async { answered.await.expect("reactors run until the process ends") }
        }))
    }
}

fn react(mut reactor: Live, calls: mpsc::Receiver<Call>, lag: Histogram) {
    loop {
        while let Ok(call) = calls.try_recv() {
            call(&mut reactor);
        }
        if reactor.is_frozen() {
            let Ok(call) = calls.recv() else { return };
            call(&mut reactor);
            continue;
        }
        if let Some(length) = reactor.nap() {
            std::thread::park_timeout(length);
        }
        reactor.wait().expect("an epoll descriptor that we hold open can be waited on");
        let start = now();
        reactor.turn(start);
        lag.observe((ORIGIN.elapsed() - start.monotonic).as_secs_f64());
    }
}

pub fn now() -> Now {
    Now { monotonic: ORIGIN.elapsed(), unix: clock::unix() }
}

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
