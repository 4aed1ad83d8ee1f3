//! Reading a broker's URL.
//!
//! The client libraries pass over the options that they do not know, and one of those may be what
//! asks for TLS. So each option is either honoured here or refused.

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};
use url::Url;

/// Reads `HOST:PORT` or a URL. `tls` asks for TLS whatever the address says.
pub fn redis_address(address: &str, mut tls: bool) -> Result<ConnectionInfo> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("redis", address));
    ensure!(
        !scheme.ends_with("+sentinel") && !scheme.ends_with("+cluster"),
        "a URL cannot name sentinels or a cluster; only engine.redis can, with sentinel_address \
         and sentinel_master_name, or with cluster_address"
    );
    // The libraries' own messages could quote a password.
    let mut url = Url::parse(&format!("{scheme}://{rest}")).map_err(|_| anyhow!(REDIS_FORMS))?;
    let is_socket = url.scheme().ends_with("unix");
    let socket_options: &[&str] = if is_socket { &["db", "user", "pass"] } else { &[] };
    refuse_options(&url, &[&["tls_enabled", "protocol"], socket_options].concat())?;
    for (_, value) in url.query_pairs().filter(|(name, _)| name == "tls_enabled") {
        tls |= match value.to_lowercase().as_str() {
            "true" | "t" | "1" => true,
            "false" | "f" | "0" => false,
            _ => bail!("the option tls_enabled must be true or false"),
        };
    }
    if tls && ["redis", "valkey"].contains(&url.scheme()) {
        url.set_scheme("rediss").map_err(|()| anyhow!(REDIS_FORMS))?;
    }
    let info = url.into_connection_info().ok().context(REDIS_FORMS)?;
    ensure!(
        !tls || matches!(info.addr(), ConnectionAddr::TcpTls { .. }),
        "TLS needs a host and a port, not a Unix socket"
    );
    Ok(info)
}

/// Fails if `url` has a fragment, or an option that is not among the `honoured`.
pub fn refuse_options(url: &Url, honoured: &[&str]) -> Result<()> {
    // What follows an unescaped mark in a password looks like an option, and must not be shown.
    let after_path = &url[url::Position::AfterPath..];
    ensure!(
        url.fragment().is_none() && !after_path.contains('@'),
        "the URL has a '#', or an '@' after a '?'; in a password, write %23, %3F and %40 for them"
    );
    match url.query_pairs().find(|(name, _)| !honoured.contains(&name.as_ref())) {
        Some((name, _)) => bail!("the URL's option {name:?} is not supported"),
        None => Ok(()),
    }
}

const REDIS_FORMS: &str = "an address must be HOST:PORT, or a redis:// or rediss:// URL";
