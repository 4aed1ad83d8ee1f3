//! Settings that are valid, but may not do what their author expects.

use doorbell_cluster::options::EngineType;
use doorbell_cluster::redis::Connector;
use doorbell_core::options::{DEFAULT_PROXY, ReportKind};
use doorbell_wire::http::Origins;

use super::Config;

impl Config {
    pub(super) fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        let (client, server) = (&self.client, &self.http_server);
        let for_subscriptions = Some(&client.subscription_token).filter(|keys| keys.enabled);
        let for_subscriptions = for_subscriptions.map(|keys| ("client.subscription_token", keys));
        for (key, token) in [("client.token", &client.token)].into_iter().chain(for_subscriptions) {
            if !token.jwks_public_endpoint.is_empty() && !token.has_audience() {
                advice.push(format!(
                    "{key}.jwks_public_endpoint is set without {key}.audience, so a token that \
                     names an audience is refused; set it to the `aud` that your provider gives \
                     this application"
                ));
            }
        }
        advice.extend(client.allowed_origins.iter().filter_map(|origin| {
            let flaw = Origins::flaw_of(origin)?;
            Some(format!("client.allowed_origins: no page can match {origin:?}: {flaw}"))
        }));
        if !server.tls.enabled && !server.tls.cert_pem.is_empty() {
            advice.push(
                "http_server.tls.cert_pem is set without http_server.tls.enabled, so traffic is in \
                 the clear"
                    .into(),
            );
        }
        if !server.internal_address.is_empty() && server.separate_internal_port().is_none() {
            advice.push(
                "http_server.internal_address has no effect without an http_server.internal_port \
                 of its own, so the API is on the public port"
                    .into(),
            );
        }
        let is_limited = self.http_api.keys.iter().any(|it| it.methods.is_some());
        let grpc = &self.grpc_api;
        if is_limited && (self.http_api.insecure || (grpc.enabled && grpc.insecure)) {
            advice.push(
                "the methods in http_api.keys limit nothing while http_api.insecure or \
                 grpc_api.insecure is set"
                    .into(),
            );
        }
        advice.extend(self.settings_that_are_off());
        if let Some(db) = self.bus_database() {
            let subject = &self.bus.subject;
            advice.push(format!(
                "bus.url names Redis database {db}, so backends must publish to {subject}@{db} and \
                 {subject}.control@{db}; to use the plain names, take the database out of the URL"
            ));
        }
        advice
    }

    /// A line for each setting that is made but not switched on.
    fn settings_that_are_off(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut check = |is_off: bool, setting: &str, switch: &str| {
            lines.extend(is_off.then(|| format!("{setting} has no effect without {switch}")));
        };
        let (hooks, keys) = (&self.client.proxy, &self.client.subscription_token);
        for (key, hook) in
            [("client.proxy.connect", &hooks.connect), ("client.proxy.refresh", &hooks.refresh)]
        {
            let is_off = !hook.enabled && !hook.endpoint.is_empty();
            check(is_off, &format!("{key}.endpoint"), &format!("{key}.enabled"));
        }
        let (mut subscribe, mut publish) = (false, false);
        for it in self.channel.all() {
            subscribe |= !it.subscribe_proxy_enabled && it.subscribe_proxy_name != DEFAULT_PROXY;
            publish |= !it.publish_proxy_enabled && it.publish_proxy_name != DEFAULT_PROXY;
        }
        check(subscribe, "a namespace's subscribe_proxy_name", "its subscribe_proxy_enabled");
        check(publish, "a namespace's publish_proxy_name", "its publish_proxy_enabled");
        let is_off = keys.has_key() && !keys.enabled;
        check(is_off, "a key in client.subscription_token", "client.subscription_token.enabled");
        let of_events = [ReportKind::Undelivered, ReportKind::Delivered];
        let has_receipts = self.channel.all().any(|it| it.has_receipts());
        let is_off =
            self.reports.kinds.iter().all(|kind| of_events.contains(kind)) && !has_receipts;
        check(self.reports.is_on() && is_off, "reports.endpoint", "a channel's ack_timeout");
        let is_off = !self.reports.key.is_empty() && !self.reports.is_on();
        check(is_off, "reports.key", "reports.endpoint");
        let redis = &self.engine.redis.servers;
        let addresses =
            redis.address.len() + redis.cluster_address.len() + redis.sentinel_address.len();
        let is_off = addresses > 0 && self.engine.r#type != EngineType::Redis;
        check(is_off, "an address in engine.redis", "engine.type = \"redis\"");
        lines
    }

    fn bus_database(&self) -> Option<i64> {
        let connector = Connector::new(&self.bus.redis()).ok().filter(|_| self.bus.is_on())?;
        Some(connector.db()).filter(|&db| db != 0)
    }
}
