//! Settings that are valid, but may not do what their author expects.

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
        if let Some(db) = self.bus_database() {
            let subject = &self.bus.subject;
            advice.push(format!(
                "bus.url names Redis database {db}, so backends must publish to {subject}@{db} and \
                 {subject}.control@{db}; to use the plain names, take the database out of the URL"
            ));
        }
        advice
    }

    fn bus_database(&self) -> Option<i64> {
        let address = crate::bus::redis_address(self.bus.url.expose(), false).ok()?;
        Some(address.redis_settings().db()).filter(|&db| db != 0)
    }
}
