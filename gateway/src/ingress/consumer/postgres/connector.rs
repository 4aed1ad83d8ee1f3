//! Reading a connection string as libpq does, and connecting by it.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use doorbell_cluster::tls::{client_config, client_config_for_channel_binding};
use doorbell_core::options::{ClientTls, Secret};
use doorbell_core::throttled;
use percent_encoding::percent_decode_str;
use regex::Regex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::ingress::consumer::with_timeout;

pub struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
}

/// Dropping it closes the socket, even if the server has stopped answering.
pub struct Connection {
    client: Client,
    _driver: JoinSet<()>,
}

impl Connector {
    /// The keys of `section` win over what `dsn` says of TLS.
    pub fn new(dsn: &Secret, section: &ClientTls) -> Result<Self> {
        let (rest, options) = take_own_options(dsn.expose());
        let trusts_system = options.contains(&("sslrootcert", "system".into()));
        let mut mode = if trusts_system { "verify-full" } else { "prefer" }.to_owned();
        let mut tls = ClientTls::default();
        for (name, value) in options {
            match name {
                "sslmode" => mode = value,
                "sslrootcert" if value == "system" => tls.enabled = true,
                "sslrootcert" => (tls.enabled, tls.server_ca_pem) = (true, value),
                "sslcert" => tls.cert_pem = value,
                "sslkey" => tls.key_pem = value.as_str().into(),
                // The sizes of Centrifugo's pool.
                _ => {}
            }
        }
        let (mode, is_verified) = match mode.as_str() {
            _ if section.is_on() => (SslMode::Require, true),
            "disable" | "allow" | "prefer" if trusts_system => {
                bail!("sslrootcert=system needs sslmode=verify-full")
            }
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, tls.enabled),
            "require" => (SslMode::Require, tls.enabled),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
        };
        tls.insecure_skip_verify = !is_verified;
        let tls = if section.is_on() { section } else { &tls };
        // The parser's own message could quote the password.
        let config = rest.parse::<Config>().ok().filter(|it| !it.get_hosts().is_empty());
        let mut config = config.context(FORMS)?;
        if config.get_application_name().is_none() {
            config.application_name("doorbell");
        }
        config.ssl_mode(mode);
        let tls = match config.get_channel_binding() {
            ChannelBinding::Require => client_config_for_channel_binding(tls),
            _ => client_config(tls),
        };
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.context("tls")?) })
    }

    /// `notified` is told of each notification that comes on the connection.
    pub async fn connect(&self, notified: &Arc<Notify>) -> Result<Connection> {
        let (client, mut connection) = with_timeout(self.config.connect(self.tls.clone())).await?;
        let (mut driver, notified) = (JoinSet::new(), notified.clone());
        driver.spawn(async move {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                match message {
                    Ok(AsyncMessage::Notification(_)) => notified.notify_one(),
                    Ok(_) => {}
                    Err(error) => {
                        let cause = doorbell_cluster::cause_of(&error.into());
                        return throttled!(warn, cause, "lost a connection to PostgreSQL");
                    }
                }
            }
        });
        Ok(Connection { client, _driver: driver })
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Takes out of `dsn` the options that the library would refuse.
fn take_own_options(dsn: &str) -> (String, Vec<(&str, String)>) {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|(\S*))").expect("the pattern is valid")
    });
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(postgres(?:ql)?://(?:[^@/]*@)?[^?]*)\??(.*)").expect("the pattern is valid")
    });
    let is_own = |name: &str| {
        ["sslmode", "sslrootcert", "sslcert", "sslkey"].contains(&name) || name.starts_with("pool_")
    };
    let (mut kept, mut own) = (Vec::new(), Vec::new());
    if let Some(url) = URL.captures(dsn) {
        let (_, [start, query]) = url.extract();
        for pair in query.split('&') {
            match pair.split_once('=').filter(|(name, _)| is_own(name)) {
                Some((name, it)) => {
                    own.push((name, percent_decode_str(it).decode_utf8_lossy().into()))
                }
                None => kept.push(pair),
            }
        }
        // The library takes the first `@`, wherever it is, for the end of the password.
        return (format!("{start}?{}", kept.join("&").replace('@', "%40")), own);
    }
    for pair in PAIR.captures_iter(dsn) {
        let text = |index| pair.get(index).map(|found| found.as_str());
        match text(1).filter(|name| is_own(name)) {
            Some(name) => own.push((name, text(2).or(text(3)).unwrap_or_default().into())),
            None => kept.extend(text(0)),
        }
    }
    (kept.join(" "), own)
}

const FORMS: &str = "it must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE or \
                     host=HOST user=USER dbname=DATABASE, with no options but libpq's usual ones";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_of_a_demand_for_tls_is_lost() {
        let config =
            |dsn: &str| Connector::new(&dsn.into(), &Default::default()).map(|it| it.config);
        for dsn in [
            "postgresql://u:p?@h/db?sslmode=require&application_name=a@b",
            "postgresql://h/db?application_name=a@b&sslmode=require",
            "host=h application_name=a@b sslrootcert=system",
        ] {
            let config = config(dsn).unwrap();
            assert_eq!(config.get_ssl_mode(), SslMode::Require, "{dsn}");
            assert_eq!(config.get_application_name(), Some("a@b"), "{dsn}");
        }
        assert!(config("host=h sslrootcert=system sslmode=prefer").is_err());
    }
}
