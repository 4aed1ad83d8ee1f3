//! A configuration, checked and dealt out to the parts that each section is for.

use std::sync::Arc;

use anyhow::Result;
use doorbell_core::options as core;
use doorbell_wire::http::Origins;

use super::config::Config;
use crate::ingress;
use crate::net::{self, tls};
use crate::service::tokens::Verifier;
use crate::service::{self};

pub struct Settings {
    pub config: Config,
    pub core: Arc<core::Options>,
    pub service: Arc<service::Options>,
    pub ingress: Arc<ingress::Options>,
    pub net: Arc<net::Options>,
}

impl Settings {
    /// `loopback_only` serves only requests whose `Host` is a loopback name.
    pub fn new(mut config: Config, loopback_only: bool) -> Result<Self> {
        config.endpoints.socketio = config.socketio.endpoint.clone();
        config.endpoints.fill_default_paths();
        let Config { client, channel, rpc, proxies, limits, http_api, grpc_api, ingest, .. } =
            config.clone();
        let personal_prefix = core::Options::personal_prefix(&client, &channel);
        let (reports, journal) = (config.reports.clone(), config.journal.clone());
        let core = core::Options {
            client,
            channel,
            rpc,
            proxies,
            limits,
            reports,
            journal,
            personal_prefix,
        };
        let core = Arc::new(core);
        config.validate(&core)?;
        let (client, server) = (&config.client, config.http_server.clone());
        let own_keys = Some(&client.subscription_token).filter(|keys| keys.enabled);
        let own_keys = own_keys.map(|keys| Verifier::new(keys, "client.subscription_token"));
        let service = service::Options {
            connection_tokens: Verifier::new(&client.token, "client.token")?,
            subscription_tokens: own_keys.transpose()?,
            webhook_clients: service::WebhookClients::new(&core)?,
            node_name: config.node_name(),
        };
        let ingest = ingress::ingest::entries(ingest, &core)?;
        let ingress = Arc::new(ingress::Options { http_api, grpc_api, ingest });

        let webhooks = core.later_proxies().chain(core.connect_proxy());
        let for_check = client.session_check.forwarded().map(String::from);
        let (callers, listed) = (ingress.clone(), webhooks.flat_map(|it| it.http_headers.clone()));
        let wire = doorbell_wire::Options {
            core: core.clone(),
            endpoints: config.endpoints.clone(),
            origins: Origins::new(&client.allowed_origins),
            path_prefix: server.path_prefix.clone(),
            forwarded_header: server.forwarded_header.clone(),
            backend_headers: listed.chain(for_check).collect(),
            loopback_only,
            recognize: Box::new(move |uri, headers| callers.recognize(uri, headers)),
        };
        let net = net::Options {
            core: core.clone(),
            wire,
            runtime: config.runtime.clone(),
            shutdown: config.shutdown.clone(),
            upgrade: config.upgrade.clone(),
            tls: server.tls.enabled.then(|| tls::Identity::load(&server.tls)).transpose()?,
            proxies: server.proxies()?,
            server,
        };
        Ok(Self { config, core, service: service.into(), ingress, net: net.into() })
    }

    /// Fails if TLS is on, and its certificate has expired or is not valid yet.
    pub fn check_certificate(&self) -> Result<()> {
        self.net.tls.as_ref().map_or(Ok(()), |tls| tls.validity.check())
    }

    pub fn broker(&self) -> Result<Option<doorbell_cluster::Setup>> {
        doorbell_cluster::Setup::of(&self.config.bus, &self.config.engine, &self.core)
    }
}
