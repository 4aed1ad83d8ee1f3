//! Settings that are valid, but may not do what their author expects.

use doorbell_cluster::options::EngineType;
use doorbell_cluster::redis::Connector;
use doorbell_core::options::{ChannelOptions, DEFAULT_PROXY, Proxy};

use super::Config;

impl Config {
    pub(super) fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        let (client, server) = (&self.client, &self.http_server);
        for (key, token, is_used) in [
            ("client.token", &client.token, true),
            (
                "client.subscription_token",
                &client.subscription_token,
                client.subscription_token.enabled,
            ),
        ] {
            let has_audience = !token.audience.is_empty() || token.audience_regex.0.is_some();
            if is_used && !token.jwks_public_endpoint.is_empty() && !has_audience {
                advice.push(format!(
                    "{key}.jwks_public_endpoint is set without {key}.audience, so a token that \
                     names an audience is refused; set it to the `aud` that your provider gives \
                     this application"
                ));
            }
        }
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
        for (setting, switch) in self.settings_that_are_off() {
            advice.push(format!("{setting} has no effect without {switch}"));
        }
        if let Some(db) = self.bus_database() {
            let subject = &self.bus.subject;
            advice.push(format!(
                "bus.url names Redis database {db}, so backends must publish to {subject}@{db} and \
                 {subject}.control@{db}; to use the plain names, take the database out of the URL"
            ));
        }
        advice
    }

    /// Each setting that is made but not switched on, with its switch.
    fn settings_that_are_off(&self) -> impl Iterator<Item = (&str, &str)> {
        let (hooks, tokens, redis) =
            (&self.client.proxy, &self.client.subscription_token, &self.engine.redis.servers);
        let is_off = |proxy: &Proxy| !proxy.enabled && !proxy.endpoint.is_empty();
        let in_a_namespace = |is_off: fn(&ChannelOptions) -> bool| self.channel.all().any(is_off);
        let has_token_key =
            !tokens.hmac_secret_key.is_empty() || !tokens.jwks_public_endpoint.is_empty();
        let addresses = [&redis.address, &redis.cluster_address, &redis.sentinel_address];
        [
            (
                is_off(&hooks.connect),
                "client.proxy.connect.endpoint",
                "client.proxy.connect.enabled",
            ),
            (
                is_off(&hooks.refresh),
                "client.proxy.refresh.endpoint",
                "client.proxy.refresh.enabled",
            ),
            (
                in_a_namespace(|all| {
                    !all.subscribe_proxy_enabled && all.subscribe_proxy_name != DEFAULT_PROXY
                }),
                "a namespace's subscribe_proxy_name",
                "its subscribe_proxy_enabled",
            ),
            (
                in_a_namespace(|all| {
                    !all.publish_proxy_enabled && all.publish_proxy_name != DEFAULT_PROXY
                }),
                "a namespace's publish_proxy_name",
                "its publish_proxy_enabled",
            ),
            (
                has_token_key && !tokens.enabled,
                "a key in client.subscription_token",
                "client.subscription_token.enabled",
            ),
            (
                self.engine.r#type != EngineType::Redis
                    && addresses.iter().any(|all| !all.is_empty()),
                "an address in engine.redis",
                "engine.type = \"redis\"",
            ),
        ]
        .into_iter()
        .filter_map(|(is_off, setting, switch)| is_off.then_some((setting, switch)))
    }

    fn bus_database(&self) -> Option<i64> {
        let connector = Connector::new(&self.bus.redis()).ok().filter(|_| self.bus.is_on())?;
        Some(connector.db()).filter(|&db| db != 0)
    }
}
