//! The `channel` section: namespaces and what their channels can do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Pattern, Proxy};
use crate::section;

section! {
    Channels {
        without_namespace: ChannelOptions,
        namespaces: Vec<ChannelOptions>,
        proxy: ChannelProxies,
        /// For namespaces that set none.
        publication_data_format: DataFormat,
        history_meta_ttl: Duration = Duration::from_secs(720 * 3600),
        /// For a client's subscribe.
        max_length: usize = 255,
        private_prefix: String = "$".into(),
        namespace_boundary: String = ":".into(),
        user_boundary: String = "#".into(),
        user_separator: String = ",".into(),
    }

    /// The options of one namespace. By default a client can do nothing without a token.
    ChannelOptions {
        /// Empty in `without_namespace`.
        name: String,
        presence: bool,
        join_leave: bool,
        force_push_join_leave: bool,
        /// How long an event may go without a receipt. Zero turns receipts off.
        ack_timeout: Duration,
        /// For so long after an event with a `coalesce_key`, others with that key are held. Zero is off.
        coalesce_window: Duration,
        history_size: usize,
        history_ttl: Duration,
        history_meta_ttl: Duration,
        force_positioning: bool,
        allow_positioning: bool,
        force_recovery: bool,
        allow_recovery: bool,
        force_recovery_mode: RecoveryMode,
        auto_cache_recover: bool,
        allow_subscribe_for_client: bool,
        allow_subscribe_for_anonymous: bool,
        allow_publish_for_client: bool,
        allow_publish_for_subscriber: bool,
        allow_publish_for_anonymous: bool,
        allow_presence_for_client: bool,
        allow_presence_for_subscriber: bool,
        allow_presence_for_anonymous: bool,
        allow_history_for_client: bool,
        allow_history_for_subscriber: bool,
        allow_history_for_anonymous: bool,
        allow_user_limited_channels: bool,
        allow_tags_filter: bool,
        allowed_delta_types: Vec<DeltaType>,
        /// Every publication may go as a patch, whatever its publisher says.
        delta_publish: bool,
        channel_regex: Pattern,
        publication_data_format: DataFormat,
        subscribe_proxy_enabled: bool,
        subscribe_proxy_name: String = DEFAULT_PROXY.into(),
        publish_proxy_enabled: bool,
        publish_proxy_name: String = DEFAULT_PROXY.into(),
        sub_refresh_proxy_enabled: bool,
        sub_refresh_proxy_name: String = DEFAULT_PROXY.into(),
    }

    ChannelProxies {
        subscribe: Proxy,
        publish: Proxy,
        sub_refresh: Proxy,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataFormat {
    /// As the `channel` section says, and otherwise JSON.
    #[default]
    #[serde(rename = "")]
    Unset,
    Json,
    JsonObject,
    Binary,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryMode {
    /// Every missed event, or none.
    #[default]
    Stream,
    /// Only the newest.
    Cache,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeltaType {
    Fossil,
}

impl ChannelOptions {
    pub fn has_receipts(&self) -> bool {
        !self.ack_timeout.is_zero()
    }
}

impl Channels {
    pub fn all(&self) -> impl Iterator<Item = &ChannelOptions> {
        std::iter::once(&self.without_namespace).chain(&self.namespaces)
    }
}

pub const DEFAULT_PROXY: &str = "default";
