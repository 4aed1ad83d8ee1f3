//! The way in for calls that act on the node. An upgrade shuts it, and lets those inside finish.
//! Those who wait at it are then answered by the new process, so each call is carried out once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use tokio::sync::{mpsc, oneshot, watch};

#[derive(Default)]
pub struct Door {
    state: watch::Sender<State>,
    /// Each call that is inside holds a clone.
    inside: Arc<()>,
}

#[derive(Default)]
enum State {
    #[default]
    Open,
    Shut,
    Moved(mpsc::Sender<Passed>),
}

/// A call for the new process, and where its answer goes.
pub type Passed = (http::Request<Bytes>, oneshot::Sender<http::Response<Bytes>>);

/// Held for as long as a call is being carried out.
pub struct Inside {
    _count: Arc<()>,
}

impl Door {
    /// Lets a call in, or else returns the new process's answer to it. The body must be whole, so
    /// that a slow caller does not hold an upgrade up.
    pub async fn enter(&self, head: &Parts, body: &Bytes) -> Result<Inside, Response> {
        let successor = loop {
            match &*self.state.borrow() {
                State::Open => return Ok(self.stay_inside()),
                State::Moved(successor) => break successor.clone(),
                State::Shut => {}
            }
            let _ = self.state.subscribe().wait_for(|state| !matches!(state, State::Shut)).await;
        };
        let (answer, answered) = oneshot::channel();
        let _ =
            successor.send((http::Request::from_parts(head.clone(), body.clone()), answer)).await;
        Err(match answered.await {
            Ok(response) => response.map(Into::into),
            Err(_) => {
                (StatusCode::BAD_GATEWAY, "the process that took over is gone\n").into_response()
            }
        })
    }

    /// For work that a call leaves behind it.
    pub fn stay_inside(&self) -> Inside {
        Inside { _count: self.inside.clone() }
    }

    /// Waits until nobody is inside, and returns whether that came within `patience`.
    pub async fn shut(&self, patience: Duration) -> bool {
        self.state.send_replace(State::Shut);
        let deadline = Instant::now() + patience;
        while Arc::strong_count(&self.inside) > 1 {
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        true
    }

    pub fn open(&self) {
        self.state.send_replace(State::Open);
    }

    pub fn lead_to(&self, successor: mpsc::Sender<Passed>) {
        self.state.send_replace(State::Moved(successor));
    }
}

const CHECK_INTERVAL: Duration = Duration::from_millis(1);
