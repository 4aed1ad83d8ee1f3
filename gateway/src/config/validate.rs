//! Rules that span keys, or that a key's type cannot express.

use std::collections::HashSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::{Config, REACTORS_MAX};

impl Config {
    /// Fails on the first value that could not work, and says what to set.
    pub fn validate(&self) -> Result<()> {
        let client = &self.client;
        ensure!(
            client.token.has_key(),
            "no client could ever authenticate: set client.token.hmac_secret_key, rsa_public_key \
             or ecdsa_public_key (`doorbell init` writes a config with a fresh secret)"
        );
        ensure!(
            client.pong_timeout < client.ping_interval,
            "client.pong_timeout ({:?}) must be less than client.ping_interval ({:?})",
            client.pong_timeout,
            client.ping_interval
        );
        ensure!(
            self.runtime.reactors <= REACTORS_MAX,
            "runtime.reactors is at most {REACTORS_MAX}"
        );
        ensure!(
            self.bus.subject.split('.').all(|part| is_name(part, &['-', '_', ':'])),
            "bus.subject must be words of letters, digits, '-', '_' and ':', joined by dots"
        );
        let server = &self.http_server;
        for (key, host) in
            [("address", &server.address), ("internal_address", &server.internal_address)]
        {
            ensure!(
                host.is_empty() || host.parse::<IpAddr>().is_ok() || url::Host::parse(host).is_ok(),
                "http_server.{key} must be an IP address or a host name, without a port"
            );
        }
        self.validate_namespaces()
    }

    fn validate_namespaces(&self) -> Result<()> {
        let mut names = HashSet::new();
        for name in self.channel.namespaces.iter().map(|namespace| namespace.name.as_str()) {
            ensure!(
                name.len() >= 2 && is_name(name, &['-', '_', '.']),
                "channel.namespaces: the name {name:?} must be two or more letters, digits, '-', \
                 '_' or '.'"
            );
            ensure!(names.insert(name), "channel.namespaces: {name:?} is there twice");
        }
        let personal = &self.client.subscribe_to_user_personal_channel.personal_channel_namespace;
        ensure!(
            personal.is_empty() || names.contains(personal.as_str()),
            "personal_channel_namespace is {personal:?}, which is not in channel.namespaces"
        );
        Ok(())
    }
}

fn is_name(text: &str, marks: &[char]) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
}
