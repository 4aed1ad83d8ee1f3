//! The types that are generated from `gateway/proto`, and those of the core that they match.

use doorbell_core as core;

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/schema.rs"));
}

pub use generated::centrifugal::centrifugo::api;
pub use generated::doorbell::{client, handover, node, rpc};

/// Converts in both directions between two structs with the same fields. The fields in brackets
/// are optional structs that have such a conversion themselves.
macro_rules! same_fields {
    ($($ours:ident = $theirs:path { $($field:ident)* $([$($inner:ident)*])? })*) => {$(
        same_fields!(@from core::$ours, $theirs, $($field)*, $($($inner)*)?);
        same_fields!(@from $theirs, core::$ours, $($field)*, $($($inner)*)?);
    )*};
    (@from $from:path, $to:path, $($field:ident)*, $($inner:ident)*) => {
        impl From<$from> for $to {
            fn from(it: $from) -> Self {
                Self { $($field: it.$field,)* $($inner: it.$inner.map(Into::into),)* }
            }
        }
    };
}

same_fields! {
    ClientInfo = api::ClientInfo { user client conn_info chan_info }
    ClientInfo = client::ClientInfo { user client conn_info chan_info }
    Disconnect = api::Disconnect { code reason }

    GivenPosition = api::StreamPosition { offset epoch }
    NodeInfo = api::NodeResult { uid name version num_clients num_users num_channels num_subs uptime }
    Override = api::BoolValue { value }
    Overrides = api::SubscribeOptionOverride {
        [presence join_leave force_recovery force_positioning force_push_join_leave]
    }
    PresenceStats = api::PresenceStatsResult { num_clients num_users partial }
    Publication = api::Publication { data offset tags version [info] }
    Publication = client::Publication { data offset tags version [info] }
    Revocation = node::Revocation { user sid until at }
}

/// The core keeps a publisher's info in a box, since most publications have none.
macro_rules! boxed_info {
    ($($theirs:path),*) => {$(
        impl From<Box<core::ClientInfo>> for $theirs {
            fn from(info: Box<core::ClientInfo>) -> Self {
                (*info).into()
            }
        }

        impl From<$theirs> for Box<core::ClientInfo> {
            fn from(info: $theirs) -> Self {
                Box::new(info.into())
            }
        }
    )*};
}

boxed_info!(api::ClientInfo, client::ClientInfo);

impl From<core::Error> for api::Error {
    fn from(core::Error { code, message, temporary, cause, .. }: core::Error) -> Self {
        Self { code, message, temporary, cause }
    }
}

impl From<core::Report> for node::Report {
    fn from(core::Report { presence, channels, nodes, .. }: core::Report) -> Self {
        Self { presence: each_value(presence), channels, nodes: each(nodes) }
    }
}

impl From<node::Report> for core::Report {
    fn from(node::Report { presence, channels, nodes }: node::Report) -> Self {
        Self { presence: each_value(presence), channels, nodes: each(nodes), missing: Vec::new() }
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
