//! A backend that takes the gateways' reports and counts them.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::{mem, thread};

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::event::NOBODY;

/// It serves until the process ends, and checks no signature.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    seen: Arc<Mutex<Seen>>,
}

/// Of users, and of their personal events.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Reported {
    pub online: u64,
    pub delivered: u64,
    /// And never as delivered. When a node dies, an event may get both reports.
    pub undelivered: u64,
}

#[derive(Default)]
struct Seen {
    counts: Reported,
    /// Whether each event has been called delivered, by its id: the latest, and those before them.
    /// A user's report is here under its own id, since any report may come twice.
    ids: [HashMap<String, bool>; 2],
}

impl Endpoint {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).context("cannot listen (check --reports)")?;
        listener.set_nonblocking(true)?;
        let endpoint = Self { address: listener.local_addr()?, seen: Arc::default() };
        let router = Router::new().fallback(take).with_state(endpoint.seen.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let serve =
            async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await };
        thread::spawn(move || runtime.block_on(serve));
        Ok(endpoint)
    }

    pub fn counts(&self) -> Reported {
        self.seen.lock().counts
    }

    /// Starts to count from zero.
    pub fn reset(&self) {
        self.seen.lock().counts = Reported::default();
    }
}

impl Reported {
    pub fn events(self) -> u64 {
        self.delivered + self.undelivered
    }
}

async fn take(State(seen): State<Arc<Mutex<Seen>>>, body: Bytes) -> StatusCode {
    #[derive(Deserialize)]
    struct Batch {
        reports: Vec<Report>,
    }
    #[derive(Deserialize)]
    struct Report {
        id: String,
        kind: String,
        user: Option<String>,
        event: Option<String>,
    }
    let Ok(Batch { reports }) = serde_json::from_slice(&body) else {
        return StatusCode::BAD_REQUEST;
    };
    let Seen { counts, ids: [latest, earlier] } = &mut *seen.lock();
    for Report { id, kind, user, event } in reports {
        if user.is_none_or(|user| user == NOBODY) {
            continue;
        }
        let id = event.unwrap_or(id);
        let was_delivered = latest.get(&id).or(earlier.get(&id)).copied();
        match (&*kind, was_delivered) {
            ("online", None) => counts.online += 1,
            ("undelivered", None) => counts.undelivered += 1,
            ("delivered", None | Some(false)) => {
                counts.delivered += 1;
                counts.undelivered =
                    counts.undelivered.saturating_sub(was_delivered.is_some().into());
            }
            _ => continue,
        }
        latest.insert(id, kind == "delivered");
    }
    if latest.len() > IDS_MAX {
        *earlier = mem::take(latest);
    }
    StatusCode::NO_CONTENT
}

const IDS_MAX: usize = 500_000;
