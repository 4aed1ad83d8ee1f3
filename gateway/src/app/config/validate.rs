//! Rules that span keys, or that a key's type cannot express.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use doorbell_cluster::options::{Engine, EngineType};
use doorbell_core::is_name;
use doorbell_core::options::{ChannelOptions, DEFAULT_PROXY, Options, Proxy, RecoveryMode};

use super::Config;
use crate::net::options::HttpServer;
use crate::service::signing_key;

impl Config {
    /// Fails on the first value that could not work, and says what to set.
    pub fn validate(&self, core: &Options) -> Result<()> {
        self.validate_client(core)?;
        self.validate_addresses()?;
        self.validate_paths()?;
        self.validate_sources()?;
        self.validate_reports()?;
        let is_valid = is_dotted_name(&self.bus.subject, "-_:");
        ensure!(is_valid, "bus.subject must be letters, digits, '-', '_' and ':', joined by dots");
        ensure!(
            !self.bus.is_on() || self.engine.r#type == EngineType::Memory,
            "set bus.url or engine.type, not both: every node hears the bus, and each would store \
             the same event in the shared history. Feed an engine by the API or by a consumer"
        );
        let Engine { redis, nats, .. } = &self.engine;
        let is_valid = is_dotted_name(&redis.prefix, "-_:");
        ensure!(
            is_valid,
            "engine.redis.prefix must be letters, digits, '-', '_' and ':', joined by dots"
        );
        let is_valid = is_dotted_name(&nats.prefix, "-_");
        ensure!(
            is_valid,
            "engine.nats.prefix must be letters, digits, '-' and '_', joined by dots"
        );
        self.validate_namespaces(core)?;
        self.validate_proxies(core)
    }

    fn validate_addresses(&self) -> Result<()> {
        let server @ HttpServer { address, internal_address, .. } = &self.http_server;
        for (key, host) in [("address", address), ("internal_address", internal_address)] {
            let is_ip = host.is_empty() || host.parse::<IpAddr>().is_ok();
            let is_valid = is_ip || url::Host::parse(host).is_ok();
            ensure!(
                is_valid,
                "http_server.{key} must be an IP address or a host name, without a port"
            );
        }
        for it in &server.extra_addresses {
            let is_valid = it.starts_with("unix:") || it.parse::<SocketAddr>().is_ok();
            ensure!(
                is_valid,
                "http_server.extra_addresses: {it:?} is neither IP:PORT nor unix:PATH"
            );
        }
        let has_proxy = !server.trusted_proxies.is_empty()
            || server.extra_addresses.iter().any(|extra| extra.starts_with("unix:"));
        let is_valid = has_proxy || !server.proxy_protocol;
        ensure!(is_valid, "http_server.proxy_protocol needs http_server.trusted_proxies");
        Ok(())
    }

    fn validate_client(&self, core: &Options) -> Result<()> {
        let client = &self.client;
        ensure!(
            client.token.has_key()
                || core.connect_proxy().is_some()
                || client.session_check.is_on()
                || client.insecure
                || client.allow_anonymous_connect_without_token
                || !client.user_id_http_header.is_empty(),
            "no client could ever authenticate: set client.token.hmac_secret_key, another key of \
             client.token, client.session_check.url or client.proxy.connect \
             (`doorbell init` writes a config with a secret)"
        );
        let (pong, ping) = (client.pong_timeout, client.ping_interval);
        ensure!(
            pong < ping,
            "client.pong_timeout ({pong:?}) must be less than client.ping_interval ({ping:?})"
        );
        ensure!(
            client.wants_pongs() || !self.channel.all().any(ChannelOptions::has_receipts),
            "ack_timeout needs a client.pong_timeout above zero, since an SDK's pong is its receipt"
        );
        ensure!(
            client.wants_pongs() || !self.socketio.endpoint.enabled,
            "socketio.enabled needs a client.pong_timeout above zero, since its clients are told it"
        );
        if let url = client.session_check.url.expose()
            && !url.is_empty()
        {
            ensure!(
                is_http_url(url),
                "client.session_check.url must be an http:// or https:// URL"
            );
            let has_both = core.connect_proxy().is_some();
            ensure!(!has_both, "set client.session_check or client.proxy.connect, not both");
            for name in &client.session_check.http_headers {
                let is_valid = http::HeaderName::try_from(name).is_ok();
                ensure!(
                    is_valid,
                    "client.session_check.http_headers: {name:?} is no header's name"
                );
            }
        }
        let transforms = &client.connect_code_to_unidirectional_disconnect.transforms;
        ensure!(
            transforms.iter().all(|transform| (3000..5000).contains(&transform.to.code)),
            "client.connect_code_to_unidirectional_disconnect: to.code must be from 3000 to 4999"
        );
        Ok(())
    }

    /// The keys of each type of consumer are checked by its own reader.
    fn validate_sources(&self) -> Result<()> {
        let grpc = &self.grpc_api;
        let is_built = cfg!(feature = "grpc") || !grpc.enabled;
        ensure!(is_built, "grpc_api.enabled: this build has no gRPC; build with `--features grpc`");
        ensure!(
            !grpc.enabled
                || grpc.insecure
                || !grpc.key.is_empty()
                || !self.http_api.keys.is_empty(),
            "grpc_api.enabled needs grpc_api.key or http_api.keys, since http_api.key does not apply \
             to gRPC. To let anyone who reaches the port call the API, set grpc_api.insecure"
        );
        self.http_api.check_keys(&grpc.key)?;
        let is_valid = self.socketio.endpoint.enabled || !self.socketio.redis.is_on();
        ensure!(is_valid, "socketio.redis needs socketio.enabled");
        let mut names = HashSet::new();
        for name in self.consumers.iter().filter(|it| it.enabled).map(|it| &it.name) {
            ensure!(!name.is_empty() && names.insert(name), "consumers: each needs its own name");
        }

        Ok(())
    }

    fn validate_reports(&self) -> Result<()> {
        let is_valid = !(1..JOURNAL_BYTES_MIN).contains(&self.journal.size);
        ensure!(
            is_valid,
            "journal.size is in bytes, and must be 0 or at least {JOURNAL_BYTES_MIN}"
        );
        if self.reports.is_on() {
            let is_http = is_http_url(self.reports.endpoint.expose());
            ensure!(is_http, "reports.endpoint must be an http:// or https:// URL");
            ensure!(!self.reports.timeout.is_zero(), "reports.timeout must be above zero");
            signing_key(&self.reports.key)?;
        }
        Ok(())
    }

    fn validate_paths(&self) -> Result<()> {
        let paths = [
            ("http_server.path_prefix", &self.http_server.path_prefix),
            ("http_api.handler_prefix", &self.http_api.handler_prefix),
            ("websocket.handler_prefix", &self.endpoints.websocket.handler_prefix),
            ("uni_websocket.handler_prefix", &self.endpoints.uni_websocket.handler_prefix),
            ("sse.handler_prefix", &self.endpoints.sse.handler_prefix),
            ("uni_sse.handler_prefix", &self.endpoints.uni_sse.handler_prefix),
            ("http_stream.handler_prefix", &self.endpoints.http_stream.handler_prefix),
            ("uni_http_stream.handler_prefix", &self.endpoints.uni_http_stream.handler_prefix),
            ("emulation.handler_prefix", &self.endpoints.emulation.handler_prefix),
        ];
        let socketio = &self.endpoints.socketio;
        let routed = [
            Some(("health.handler_prefix", &self.health.handler_prefix)),
            Some(("prometheus.handler_prefix", &self.prometheus.handler_prefix)),
            self.init.enabled.then_some(("init.handler_prefix", &self.init.handler_prefix)),
            socketio.enabled.then_some(("socketio.handler_prefix", &socketio.handler_prefix)),
        ];
        let routed: Vec<_> = routed.into_iter().flatten().collect();
        for (index, &(key, path)) in routed.iter().enumerate() {
            if let Some((other, _)) = routed[..index].iter().find(|(_, other)| *other == path) {
                bail!("{other} and {key} must differ");
            }
            let is_taken = path.split('/').nth(1).is_some_and(|it| FIXED_ROUTES.contains(&it))
                || paths.iter().any(|&(key, other)| other == path && !key.starts_with("http_api"));
            ensure!(!is_taken, "{key}: another route has the path {path}");
        }
        for (key, path) in paths.into_iter().chain(routed).filter(|(_, path)| !path.is_empty()) {
            let is_path =
                path.starts_with('/') && path[1..].split('/').all(|it| is_name(it, "-_."));
            ensure!(is_path, "{key} must be a path such as /a/b, with no slash at its end");
        }
        Ok(())
    }

    fn validate_namespaces(&self, core: &Options) -> Result<()> {
        let mut names = HashSet::new();
        for name in self.channel.namespaces.iter().map(|namespace| namespace.name.as_str()) {
            ensure!(
                name.len() >= 2 && is_name(name, "-_."),
                "channel.namespaces: the name {name:?} must be two or more letters, digits, '-', \
                 '_' or '.'"
            );
            ensure!(names.insert(name), "channel.namespaces: {name:?} is there twice");
        }
        for options in self.channel.all() {
            let key = match options.name.as_str() {
                "" => "channel.without_namespace".to_owned(),
                name => format!("channel.namespaces, {name:?}"),
            };
            Self::validate_namespace(core, options).context(key)?;
        }
        let personal = &self.client.subscribe_to_user_personal_channel.personal_channel_namespace;
        ensure!(
            personal.is_empty() || names.contains(personal.as_str()),
            "personal_channel_namespace is {personal:?}, which is not in channel.namespaces"
        );
        Ok(())
    }

    fn validate_namespace(core: &Options, options: &ChannelOptions) -> Result<()> {
        let (kept, has_ttl) = (core.retention(options), !options.history_ttl.is_zero());
        ensure!(kept.is_some() == has_ttl, "history_size and history_ttl must be set together");
        let is_shorter = kept.is_some_and(|kept| kept.meta_ttl < kept.ttl);
        ensure!(!is_shorter, "history_meta_ttl may not be shorter than history_ttl");
        ensure!(
            has_ttl || !options.force_recovery,
            "force_recovery needs history_size and history_ttl"
        );
        ensure!(
            !options.auto_cache_recover
                || (options.force_recovery && options.force_recovery_mode == RecoveryMode::Cache),
            "auto_cache_recover needs force_recovery, and force_recovery_mode set to cache"
        );
        for (kind, enabled, proxy) in [
            ("subscribe", options.subscribe_proxy_enabled, core.subscribe_proxy(options)),
            ("publish", options.publish_proxy_enabled, core.publish_proxy(options)),
            ("sub_refresh", options.sub_refresh_proxy_enabled, core.sub_refresh_proxy(options)),
        ] {
            ensure!(!enabled || proxy.is_some(), "{kind}_proxy_name is not in the list proxies");
            validate_proxy(proxy, &format!("channel.proxy.{kind}"))?;
        }
        Ok(())
    }

    fn validate_proxies(&self, core: &Options) -> Result<()> {
        let are_named = self.proxies.iter().all(|it| !["", DEFAULT_PROXY].contains(&&*it.name));
        ensure!(are_named, "proxies: each needs a name other than {DEFAULT_PROXY:?}");
        validate_proxy(core.connect_proxy(), "client.proxy.connect")?;
        validate_proxy(core.refresh_proxy(), "client.proxy.refresh")?;
        for options in self.rpc.all().filter(|options| options.proxy_enabled) {
            let proxy =
                core.rpc_proxy(options).context("rpc: a proxy_name is not in the list proxies")?;
            validate_proxy(Some(proxy), "rpc.proxy")?;
        }
        Ok(())
    }
}

/// `key` is where the proxy stands, if it is not one of the named ones.
fn validate_proxy(proxy: Option<&Proxy>, key: &str) -> Result<()> {
    let Some(proxy) = proxy else { return Ok(()) };
    let key = if proxy.name.is_empty() { key } else { &format!("proxies.{}", proxy.name) };
    if let Some(address) = proxy.grpc_address() {
        let is_valid = http::uri::Authority::try_from(address).is_ok_and(|it| it.port().is_some());
        ensure!(
            is_valid && !address.contains('@'),
            "{key}.endpoint must be an http:// or https:// URL, or grpc://HOST:PORT"
        );
        ensure!(
            cfg!(feature = "grpc"),
            "{key}.endpoint: this build has no gRPC; build with `--features grpc`"
        );
    } else {
        ensure!(is_http_url(proxy.endpoint.expose()), "{key}.endpoint is not a valid URL");
    }
    for (name, value) in proxy.static_headers() {
        let valid = doorbell_core::headers::pair(name, value.expose().as_bytes()).is_some();
        ensure!(
            valid,
            "{key}: the static header or metadata {name:?}, or its value, cannot be in a header"
        );
    }
    Ok(())
}

/// Whether `text` is names joined by dots, each of letters, digits and any of `marks`.
fn is_dotted_name(text: &str, marks: &str) -> bool {
    text.split('.').all(|part| is_name(part, marks))
}

fn is_http_url(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
}

/// The first parts of the paths that no key can move.
const FIXED_ROUTES: [&str; 6] = ["doorbell.js", "ingest", "notify", "oidc", "ready", "status"];
/// Room for a few entries of any kind.
const JOURNAL_BYTES_MIN: usize = 4096;
