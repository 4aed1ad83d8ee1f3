//! What every stage of one gateway process shares.

use std::sync::Arc;
use std::time::Instant;

use crate::auth::{Ids, Jwks, Revocations, Tickets};
use crate::config::EngineType;
use crate::engine::Engine;
use crate::hub::Hub;
use crate::limit::Limits;
use crate::ops::{Health, Metrics, Shedding};
use crate::outbound::Outbound;
use crate::protocol::api::Revocation;
use crate::settings::{CurrentSettings, Settings};
use crate::source::door::Door;
use crate::state::{Folder, SavedRevocations};

pub struct Node {
    pub uid: String,
    pub started: Instant,
    pub settings: CurrentSettings,
    pub hub: Arc<Hub>,
    pub engine: Arc<dyn Engine>,
    pub door: Door,
    pub limits: Limits,
    pub metrics: Arc<Metrics>,
    pub health: Health,
    pub shedding: Shedding,
    pub outbound: Outbound,
    pub jwks: Jwks,
    pub revocations: Revocations,
    pub saved_revocations: Arc<SavedRevocations>,
    pub tickets: Tickets,
    /// Other clients are shown a client's id, while its session's is a secret. So each has a key.
    pub client_ids: Ids,
    pub session_ids: Ids,
}

impl Node {
    pub fn new(
        identity: &Identity,
        settings: Settings,
        hub: Arc<Hub>,
        engine: Arc<dyn Engine>,
        limits: Limits,
        metrics: Arc<Metrics>,
    ) -> Self {
        let session_ids = Ids::new(identity.part(2));
        Self {
            uid: identity.uid(),
            saved_revocations: SavedRevocations::new(Folder::new(&settings.config.state_dir))
                .into(),
            tickets: Tickets::new(identity.uid(), session_ids.derive_key()),
            started: Instant::now(),
            outbound: Outbound::new(settings.config.limits.webhook_calls),
            settings: CurrentSettings::new(settings),
            hub,
            engine,
            limits,
            metrics,
            door: Door::default(),
            health: Health::default(),
            shedding: Shedding::default(),
            jwks: Jwks::default(),
            revocations: Revocations::default(),
            client_ids: Ids::new(identity.part(1)),
            session_ids,
        }
    }

    /// Puts a revocation in force, and has it written to `state_dir` unless an engine keeps it.
    pub fn revoke(&self, revocation: &Revocation) {
        let has_shared_engine = self.settings.get().config.engine.r#type != EngineType::Memory;
        if self.revocations.add(revocation) && !has_shared_engine {
            self.saved_revocations.add(revocation);
        }
    }

    /// Whether the reactors can take more events.
    pub fn has_room(&self) -> bool {
        self.hub.pending_bytes() < self.settings.get().config.limits.pending_event_bytes
    }
}

/// The random bytes that make a node the same one from process to process.
#[derive(Clone)]
pub struct Identity(pub [u8; 64]);

impl Identity {
    pub fn random() -> Self {
        Self(crate::random::bytes())
    }

    pub fn uid(&self) -> String {
        uuid::Builder::from_random_bytes(*self.part(0)).into_uuid().to_string()
    }

    /// For the tables whose keys users choose.
    pub fn hash_key(&self) -> &[u8; 16] {
        self.part(3)
    }

    fn part(&self, index: usize) -> &[u8; 16] {
        &self.0.as_chunks().0[index]
    }
}
