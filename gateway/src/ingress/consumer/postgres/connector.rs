//! Reading a connection string as libpq does, and connecting by it.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use doorbell_cluster::tls::client_config;
use doorbell_core::options::{ClientTls, Secret};
use doorbell_core::throttled;
use percent_encoding::percent_decode_str;
use regex::Regex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::ingress::consumer::answer;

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
        let (mut tls, mut mode) = (ClientTls::default(), "prefer".to_owned());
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
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, tls.enabled),
            "require" => (SslMode::Require, tls.enabled),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
        };
        tls.insecure_skip_verify = !is_verified;
        let tls = client_config(if section.is_on() { section } else { &tls }).context("tls")?;
        // The parser's own message could quote the password.
        let config = rest.parse::<Config>().ok().filter(|it| !it.get_hosts().is_empty());
        let mut config = config.context(FORMS)?;
        if config.get_application_name().is_none() {
            config.application_name("doorbell");
        }
        config.ssl_mode(mode);
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    /// `notified` is told of each notification that comes on the connection.
    pub async fn connect(&self, notified: &Arc<Notify>) -> Result<Connection> {
        let (client, mut connection) = answer(self.config.connect(self.tls.clone())).await?;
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
    let is_own = |name: &str| {
        ["sslmode", "sslrootcert", "sslcert", "sslkey"].contains(&name) || name.starts_with("pool_")
    };
    let (mut kept, mut own) = (Vec::new(), Vec::new());
    if dsn.starts_with("postgres://") || dsn.starts_with("postgresql://") {
        let (start, query) =
            dsn.rsplit_once('?').filter(|it| !it.1.contains('@')).unwrap_or((dsn, ""));
        for pair in query.split('&') {
            match pair.split_once('=').filter(|(name, _)| is_own(name)) {
                Some((name, it)) => {
                    own.push((name, percent_decode_str(it).decode_utf8_lossy().into()))
                }
                None => kept.push(pair),
            }
        }
        return (format!("{start}?{}", kept.join("&")), own);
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
