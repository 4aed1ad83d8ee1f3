//! What every stage of one gateway process shares.

use std::sync::Arc;
use std::time::Instant;

use crate::auth::{Ids, Jwks, Revocations};
use crate::engine::Engine;
use crate::hub::Hub;
use crate::limit::Limits;
use crate::ops::{Health, Metrics};
use crate::outbound::Outbound;
use crate::settings::{CurrentSettings, Settings};

pub struct Node {
    pub uid: String,
    pub started: Instant,
    pub settings: CurrentSettings,
    pub hub: Arc<Hub>,
    pub engine: Arc<dyn Engine>,
    pub limits: Limits,
    pub metrics: Arc<Metrics>,
    pub health: Health,
    pub outbound: Outbound,
    pub jwks: Jwks,
    pub revocations: Revocations,
    /// Other clients are shown a client's id, while its session's is a secret. So each has a key.
    pub client_ids: Ids,
    pub session_ids: Ids,
}

impl Node {
    pub fn new(
        uid: String,
        settings: Settings,
        hub: Arc<Hub>,
        engine: Arc<dyn Engine>,
        limits: Limits,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            uid,
            started: Instant::now(),
            outbound: Outbound::new(settings.config.limits.webhook_calls),
            settings: CurrentSettings::new(settings),
            hub,
            engine,
            limits,
            metrics,
            health: Health::default(),
            jwks: Jwks::default(),
            revocations: Revocations::default(),
            client_ids: Ids::random(),
            session_ids: Ids::random(),
        }
    }

    pub fn new_uid() -> String {
        uuid::Builder::from_random_bytes(crate::random::bytes()).into_uuid().to_string()
    }

    /// Whether the reactors can take more events.
    pub fn has_room(&self) -> bool {
        self.hub.pending_bytes() < self.settings.get().config.limits.pending_event_bytes
    }
}
