//! How a part of the gateway declares its metrics. Their names are public, after `doorbell_`.

pub use prometheus_client::metrics::counter::Counter;
pub use prometheus_client::metrics::gauge::Gauge;
pub use prometheus_client::metrics::histogram::Histogram;
pub use prometheus_client::registry::Registry;

/// Declares a struct `Metrics`. Each field's comment is its help text.
#[macro_export]
macro_rules! metrics {
    (@initial) => { Default::default() };
    (@initial $value:expr) => { $value };
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty $(= $value:expr)?,)*) => {
        pub struct Metrics {
            $($(#[doc = $help])+ pub $name: $type,)*
        }

        impl Metrics {
            pub fn new(registry: &mut $crate::metrics::Registry) -> std::sync::Arc<Self> {
                $(
                    let $name: $type = $crate::metrics!(@initial $($value)?);
                    let help = concat!($($help),+).trim().trim_end_matches('.');
                    registry.register(stringify!($name), help, $name.clone());
                )*
                Self { $($name,)* }.into()
            }
        }
    };
}

pub type ByReason =
    prometheus_client::metrics::family::Family<[(&'static str, &'static str); 1], Counter>;

pub fn count(counters: &ByReason, reason: &'static str) {
    counters.get_or_create(&[("reason", reason)]).inc();
}

metrics! {
    /// Requests that were turned away before they became connections, by reason.
    refused: ByReason,
    /// Clients told that they may have missed events.
    resyncs: Counter,
    /// Publishes by clients that were refused for their payload.
    client_invalid: Counter,
    /// Joins and leaves that were not announced, because too many events were waiting.
    announcements_dropped: Counter,
}
