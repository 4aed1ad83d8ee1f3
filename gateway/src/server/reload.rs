//! HUP: new keys, certificates and limits, with no connection disturbed.

use anyhow::Result;

use crate::config::Config;
use crate::node::Node;
use crate::settings::Settings;
use crate::source::ingest;

/// Puts `loaded` in force. If anything is wrong with it, all stays as it was.
pub fn apply(node: &Node, loaded: Result<Config>) {
    let old = node.settings.get();
    match loaded.and_then(|config| checked(keep_fixed(config, &old.config))) {
        Ok(mut settings) => {
            settings.loopback_only = old.loopback_only;
            node.settings.set(settings);
            tracing::info!("reloaded the configuration");
        }
        Err(error) => {
            node.metrics.reload_failures.inc();
            tracing::error!(cause = ?format!("{error:#}"), "cannot reload; keeping the old settings");
        }
    }
}

fn checked(config: Config) -> Result<Settings> {
    let settings = Settings::new(config)?;
    settings.check_certificate()?;
    ingest::check(&settings)?;
    Ok(settings)
}

/// Puts back the keys that sockets, threads, routes or stored names were made from.
fn keep_fixed(mut new: Config, old: &Config) -> Config {
    macro_rules! keep {
        ($($($key:ident).+,)*) => {$(
            if new.$($key).+ != old.$($key).+ {
                tracing::warn!("{} changes only with a new process", [$(stringify!($key)),+].join("."));
                new.$($key).+ = old.$($key).+.clone();
            }
        )*};
    }
    keep! {
        http_server.address, http_server.port, http_server.extra_addresses,
        http_server.internal_address, http_server.internal_port, http_server.tls.enabled,
        http_api.disabled, http_api.external, http_api.handler_prefix,
        sse.enabled, http_stream.enabled, emulation,
        client.subscribe_to_user_personal_channel.personal_channel_namespace,
        channel.namespace_boundary, channel.user_boundary,
        limits.socket_send_buffer, limits.history_bytes, limits.reply_bytes, limits.webhook_calls, limits.request_body_size,
        grpc_api.enabled, grpc_api.address, grpc_api.port, consumers,
        bus, engine, runtime, log, pid_file, state_dir,
    }
    new
}
