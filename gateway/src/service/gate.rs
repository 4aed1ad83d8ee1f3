//! The way to the node's state, which an upgrade closes so that the state can be copied whole.
//!
//! First no new call is let in, and those inside get time to finish. Then the gate is sealed, and
//! nothing changes a history or reaches the hub. The calls that wait are answered by the new process
//! in the end, so each is carried out once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use doorbell_cluster::Peers;
use doorbell_core::{Error, Event};
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::sync::watch;

pub struct Gate {
    peers: Arc<dyn Peers>,
    state: watch::Sender<State>,
    /// Each call that is inside holds a clone.
    inside: Arc<()>,
}

enum State {
    Open,
    Closing,
    /// Holds the joins and leaves that wait to be announced. The list stays short, because the
    /// reactors freeze a moment after the gate is sealed.
    Sealed(Mutex<Vec<Event>>),
    /// Another process is the node now.
    Moved(PassOn),
}

/// Has the new process answer a call. The result is `None` if that process is gone.
pub type PassOn =
    Arc<dyn Fn(Request<Bytes>) -> BoxFuture<'static, Option<Response<Bytes>>> + Send + Sync>;

/// Held for as long as a call is being carried out.
pub struct Inside {
    _count: Arc<()>,
}

impl Gate {
    pub(super) fn new(peers: Arc<dyn Peers>) -> Self {
        Self { peers, state: watch::Sender::new(State::Open), inside: Arc::default() }
    }

    /// Lets a call in, or else returns the new process's response to it. The body must be whole, so
    /// that a slow caller does not hold an upgrade up.
    pub async fn enter(&self, head: &Parts, body: &Bytes) -> Result<Inside, Response<Body>> {
        let pass_on = loop {
            match &*self.state.borrow() {
                State::Open => return Ok(self.stay_inside()),
                State::Moved(pass_on) => break pass_on.clone(),
                State::Closing | State::Sealed(_) => {}
            }
            let is_decided = |state: &State| matches!(state, State::Open | State::Moved(_));
            let _ = self.state.subscribe().wait_for(is_decided).await;
        };
        let response = pass_on(Request::from_parts(head.clone(), body.clone())).await;
        let gone = (StatusCode::BAD_GATEWAY, "the process that took over is gone\n");
        Err(response.map_or_else(|| gone.into_response(), |response| response.map(Body::from)))
    }

    /// Counts as one more call inside the gate, for work that goes on after its call has been
    /// answered.
    pub fn stay_inside(&self) -> Inside {
        Inside { _count: self.inside.clone() }
    }

    /// Comes before each change to the node's state, and waits while the gate is sealed.
    pub(super) async fn pass(&self) -> Result<(), Error> {
        loop {
            match *self.state.borrow() {
                State::Open | State::Closing => return Ok(()),
                State::Moved(_) => Err(Error::internal().because("the node has been upgraded"))?,
                State::Sealed(_) => {}
            }
            let _ = self.state.subscribe().wait_for(|it| !matches!(it, State::Sealed(_))).await;
        }
    }

    pub fn announce(&self, event: Event) {
        match &*self.state.borrow() {
            State::Open | State::Closing => self.peers.announce(event),
            State::Sealed(waiting) => waiting.lock().push(event),
            State::Moved(_) => {}
        }
    }

    /// Waits until nobody is inside, and returns whether that came within `patience`.
    pub async fn close(&self, patience: Duration) -> bool {
        self.state.send_replace(State::Closing);
        let deadline = Instant::now() + patience;
        while Arc::strong_count(&self.inside) > 1 && Instant::now() < deadline {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        Arc::strong_count(&self.inside) == 1
    }

    /// Makes every further change wait. A publish that a reactor has already begun may still go on,
    /// until the end of that reactor's turn.
    pub fn seal(&self) {
        self.state.send_replace(State::Sealed(Mutex::default()));
    }

    pub fn waiting_announcements(&self) -> Vec<Event> {
        let State::Sealed(waiting) = &*self.state.borrow() else { return Vec::new() };
        waiting.lock().clone()
    }

    pub fn open(&self) {
        self.state.send_modify(|state| {
            if let State::Sealed(waiting) = std::mem::replace(state, State::Open) {
                waiting.into_inner().into_iter().for_each(|event| self.peers.announce(event));
            }
        });
    }

    pub fn lead_to(&self, pass_on: PassOn) {
        self.state.send_replace(State::Moved(pass_on));
    }
}

const CHECK_INTERVAL: Duration = Duration::from_millis(1);
