//! Reading the keys that say where a Redis server is.

use anyhow::{Context, Result, anyhow, bail, ensure};
use doorbell_core::options::Secret;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates};
use url::Url;

use crate::broker::refuse_options;
use crate::options::Tls;

/// The addresses in a list whose items may each hold several.
pub fn each(list: &[Secret]) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|item| item.expose().split(','))
}

pub fn certificates(tls: &Tls) -> Result<Option<TlsCertificates>> {
    Ok(tls.authorities()?.map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) }))
}

/// A user, a password and a database.
type Login<'a> = (&'a str, &'a Secret, u32);

/// Reads an address. The keys beside it fill in what it leaves out.
pub fn read(address: &str, tls: &Tls, (user, password, db): Login) -> Result<ConnectionInfo> {
    let info = parse(address, tls.enabled)?;
    let mut login = info.redis_settings().clone();
    if !user.is_empty() {
        login = login.set_username(user);
    }
    if !password.is_empty() {
        login = login.set_password(password.expose());
    }
    if db > 0 {
        login = login.set_db(db.into());
    }
    Ok(info.set_redis_settings(login))
}

/// Reads `HOST:PORT` or a URL. `tls` asks for TLS whatever the address says.
fn parse(address: &str, mut tls: bool) -> Result<ConnectionInfo> {
    let address = address.strip_prefix("tcp://").unwrap_or(address);
    let (scheme, rest) = address.split_once("://").unwrap_or(("redis", address));
    ensure!(
        !scheme.ends_with("+sentinel") && !scheme.ends_with("+cluster"),
        "a URL cannot name sentinels or a cluster; set sentinel_address and sentinel_master_name, \
         or cluster_address"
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

const REDIS_FORMS: &str = "an address must be HOST:PORT, or a redis:// or rediss:// URL";
