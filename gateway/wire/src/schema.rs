//! The types that are generated from `gateway/proto`, and those of the core that they match.

use doorbell_core as core;

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/schema.rs"));
}

pub use generated::centrifugal::centrifugo::api;
pub use generated::doorbell::{client, handover, node, rpc};

/// Converts in both directions between two structs with the same fields. A field in brackets is an
/// optional struct that has such a conversion itself, and that the core keeps in a box.
macro_rules! same_fields {
    ($($ours:ident = $theirs:path { $($field:ident)* $([$boxed:ident])? })*) => {$(
        impl From<core::$ours> for $theirs {
            fn from(it: core::$ours) -> Self {
                Self { $($field: it.$field,)* $($boxed: it.$boxed.map(|inner| (*inner).into()))? }
            }
        }

        impl From<$theirs> for core::$ours {
            fn from(it: $theirs) -> Self {
                Self { $($field: it.$field,)* $($boxed: it.$boxed.map(|inner| Box::new(inner.into())))? }
            }
        }
    )*};
}

same_fields! {
    ClientInfo = api::ClientInfo { user client conn_info chan_info }
    ClientInfo = client::ClientInfo { user client conn_info chan_info }
    Disconnect = api::Disconnect { code reason }
    Error = api::Error { code message temporary cause }
    GivenPosition = api::StreamPosition { offset epoch }
    NodeInfo = api::NodeResult { uid name version num_clients num_users num_channels num_subs uptime }
    Override = api::BoolValue { value }
    PresenceStats = api::PresenceStatsResult { num_clients num_users }
    Publication = api::Publication { data offset tags version [info] }
    Publication = client::Publication { data offset tags version [info] }
    Revocation = node::Revocation { user sid until at }
}

impl From<Box<core::ClientInfo>> for client::PresenceChange {
    fn from(info: Box<core::ClientInfo>) -> Self {
        Self { info: Some((*info).into()) }
    }
}

impl From<core::Report> for node::Report {
    fn from(core::Report { presence, channels, nodes }: core::Report) -> Self {
        Self { presence: each_value(presence), channels, nodes: each(nodes) }
    }
}

impl From<node::Report> for core::Report {
    fn from(node::Report { presence, channels, nodes }: node::Report) -> Self {
        Self { presence: each_value(presence), channels, nodes: each(nodes) }
    }
}

/// Converts each item of a list.
pub fn each<T: Into<U>, U, C: FromIterator<U>>(items: impl IntoIterator<Item = T>) -> C {
    items.into_iter().map(Into::into).collect()
}

/// Converts each value of a map.
pub fn each_value<K, T: Into<U>, U, C: FromIterator<(K, U)>>(
    map: impl IntoIterator<Item = (K, T)>,
) -> C {
    map.into_iter().map(|(key, value)| (key, value.into())).collect()
}
