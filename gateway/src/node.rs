//! What every stage of one gateway process shares.

use std::sync::Arc;

use crate::auth::Ids;
use crate::engine::Engine;
use crate::hub::Hub;
use crate::limit::Limits;
use crate::ops::{Health, Metrics};
use crate::settings::{CurrentSettings, Settings};

pub struct Node {
    pub settings: CurrentSettings,
    pub hub: Arc<Hub>,
    pub engine: Arc<dyn Engine>,
    pub limits: Limits,
    pub metrics: Metrics,
    pub health: Health,
    pub client_ids: Ids,
}

impl Node {
    pub fn new(settings: Settings, hub: Arc<Hub>, engine: Arc<dyn Engine>, limits: Limits) -> Self {
        Self {
            settings: CurrentSettings::new(settings),
            hub,
            engine,
            limits,
            metrics: Metrics::new(),
            health: Health::default(),
            client_ids: Ids::random(),
        }
    }
}
