//! HUP: new keys, certificates and limits, with no connection disturbed.

use anyhow::Result;

use crate::app::config::Config;
use crate::app::{Gateway, Settings};

/// Puts `loaded` in force. If anything is wrong with it, all stays as it was.
pub fn apply(gateway: &Gateway, loaded: Result<Config>) {
    let old = gateway.settings.get();
    let check = |config| {
        let settings = Settings::new(keep_fixed(config, &old.config), old.net.wire.loopback_only)?;
        settings.check_certificate().map(|()| settings)
    };
    match loaded.and_then(check) {
        Ok(settings) => {
            gateway.put_in_force(settings);
            tracing::info!("reloaded the configuration");
        }
        Err(error) => {
            gateway.metrics.reload_failures.inc();
            tracing::error!(
                cause = format!("{error:#}"),
                "cannot reload; keeping the old settings"
            );
        }
    }
}

/// Keeps the old value of each key that a reload cannot change, because sockets, threads, routes or
/// stored names were made from it.
fn keep_fixed(mut new: Config, old: &Config) -> Config {
    macro_rules! keep {
        ($($($key:ident).+,)*) => {$(
            if new.$($key).+ != old.$($key).+ {
                let key = [$(stringify!($key)),+].join(".");
                tracing::warn!("{} changes only with a new process", key.trim_start_matches("endpoints."));
                new.$($key).+ = old.$($key).+.clone();
            }
        )*};
    }
    keep! {
        http_server.address, http_server.port, http_server.extra_addresses,
        http_server.internal_address, http_server.internal_port, http_server.tls.enabled,
        http_api.disabled, http_api.external, http_api.handler_prefix,
        health.handler_prefix, prometheus.handler_prefix, init,
        endpoints.sse.enabled, endpoints.http_stream.enabled, endpoints.emulation, socketio,
        client.subscribe_to_user_personal_channel.personal_channel_namespace,
        channel.namespace_boundary, channel.user_boundary,
        limits.socket_send_buffer, limits.history_bytes, limits.reply_bytes, limits.webhook_calls, limits.request_body_size,
        grpc_api.enabled, grpc_api.address, grpc_api.port, consumers,
        bus, engine, runtime, journal, log, pid_file, state_dir,
    }
    new
}
