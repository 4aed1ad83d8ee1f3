//! The types that are generated from `gateway/proto`, and those of the core that they match.

mod core {
    pub use doorbell_core::hub::Description;
    pub use doorbell_core::*;
}

/// `tests/schema.rs` writes the files. They refer to one another by their packages' paths.
#[allow(clippy::all)]
mod generated {
    macro_rules! packages {
        ($prefix:literal: $($name:ident)*) => {$(
            pub mod $name {
                include!(concat!("generated/", $prefix, ".", stringify!($name), ".rs"));
            }
        )*};
    }

    pub mod centrifugal {
        pub mod centrifugo {
            packages!("centrifugal.centrifugo": api proxy);
        }
    }

    pub mod doorbell {
        packages!("doorbell": client handover node reports rpc);
    }
}

pub use generated::centrifugal::centrifugo::{api, proxy};
pub use generated::doorbell::{client, handover, node, reports, rpc};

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
    Description = api::Connection {
        client node transport channels sid address user_agent since protocol expires info
        channel_count offsets
    }
    Revocation = node::Revocation { user sid until at }
}

/// The core keeps a publisher's info in a box, since most publications have none.
macro_rules! publications {
    ($($theirs:path),*) => {$(
        impl From<core::Publication> for $theirs {
            fn from(core::Publication { data, info, offset, tags, version, id, coalesced, .. }: core::Publication) -> Self {
                let (info, id) = (info.map(|info| (*info).into()), core::EventId::text(id));
                #[allow(clippy::needless_update, reason = "only the clients' form has more fields")]
                Self { data, info, offset, tags, version, id, coalesced, ..Self::default() }
            }
        }

        impl From<$theirs> for core::Publication {
            fn from(it: $theirs) -> Self {
                let (info, id) = (it.info.map(|info| Box::new(info.into())), core::EventId::parse(&it.id));
                Self { data: it.data, info, offset: it.offset, tags: it.tags, version: it.version, id, coalesced: it.coalesced, ..Self::default() }
            }
        }
    )*};
}

publications!(api::Publication, client::Publication);

/// A publication as it is stored, with what clients are not shown.
impl client::Publication {
    pub fn stored(mut publication: core::Publication) -> Self {
        Self { except: std::mem::take(&mut publication.except.0).into(), ..publication.into() }
    }

    pub fn restore(mut self) -> core::Publication {
        let except = core::rooms::Except(std::mem::take(&mut self.except).into());
        core::Publication { except, ..self.into() }
    }
}

impl From<client::FilterNode> for core::FilterNode {
    fn from(client::FilterNode { op, key, cmp, val, vals, nodes }: client::FilterNode) -> Self {
        Self { op, key, cmp, val, vals, nodes: each(nodes) }
    }
}

impl From<core::FilterNode> for client::FilterNode {
    fn from(core::FilterNode { op, key, cmp, val, vals, nodes }: core::FilterNode) -> Self {
        Self { op, key, cmp, val, vals, nodes: each(nodes) }
    }
}

impl From<core::EventId> for reports::Id {
    fn from(id: core::EventId) -> Self {
        Self { high: id.high.get(), low: id.low }
    }
}

impl From<reports::Id> for core::EventId {
    fn from(id: reports::Id) -> Self {
        Self::new(id.high, id.low)
    }
}

impl From<core::Error> for api::Error {
    fn from(core::Error { code, message, temporary, cause, .. }: core::Error) -> Self {
        Self { code, message, temporary, cause }
    }
}

impl From<core::Report> for node::Report {
    fn from(it: core::Report) -> Self {
        let (presence, nodes, users) =
            (each_value(it.presence), each(it.nodes), each_value(it.users));
        let (connections, journal) = (Some(it.connections.into()), Some(it.journal.into()));
        Self { presence, channels: it.channels, nodes, users, connections, journal }
    }
}

impl From<node::Report> for core::Report {
    fn from(it: node::Report) -> Self {
        Self {
            presence: each_value(it.presence),
            channels: it.channels,
            nodes: each(it.nodes),
            users: each_value(it.users),
            connections: it.connections.unwrap_or_default().into(),
            journal: it.journal.unwrap_or_default().into(),
            missing: Vec::new(),
        }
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
