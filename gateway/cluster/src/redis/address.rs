//! Reading the keys that say where a Redis server is.

use anyhow::{Context, Result, anyhow, bail, ensure};
use doorbell_core::options::{Secret, read_pem};
use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates};
use url::{Position, Url};

use crate::broker::refuse_options;
use crate::options::{Redis, RedisTls};

/// The addresses in a list whose items may each hold several.
pub fn each(list: &[Secret]) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|item| item.expose().split(','))
}

pub fn certificates(tls: &RedisTls) -> Result<Option<TlsCertificates>> {
    let pem = Some(&tls.server_ca_pem).filter(|pem| !pem.is_empty());
    let pem = pem.map(|pem| read_pem(pem)).transpose().context("server_ca_pem")?;
    Ok(pem.map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) }))
}

/// Turns a lone `redis+sentinel://` or `redis+cluster://` address into the keys that say the same.
pub fn spell_out(mut options: Redis) -> Result<Redis> {
    let url = options.address.first().and_then(|address| Url::parse(address.expose()).ok());
    let Some(url) = url.filter(|_| options.address.len() == 1) else { return Ok(options) };
    let Some((scheme @ ("redis" | "rediss"), kind @ ("sentinel" | "cluster"))) =
        url.scheme().split_once('+')
    else {
        return Ok(options);
    };
    refuse_options(&url, &["addr", "sentinel_master_name", "sentinel_user", "sentinel_password"])?;
    let mut servers = vec![url[Position::BeforeHost..Position::AfterPort].into()];
    for (name, value) in url.query_pairs() {
        match &*name {
            "sentinel_master_name" => options.sentinel_master_name = value.into(),
            "sentinel_user" => options.sentinel_user = value.into(),
            "sentinel_password" => options.sentinel_password = (*value).into(),
            _ => servers.push((*value).into()),
        }
    }
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    if !url.username().is_empty() {
        options.user = decode(url.username()).into();
    }
    if let Some(password) = url.password() {
        options.password = (*decode(password)).into();
    }
    if let Some(db) = url.path().strip_prefix('/').filter(|db| !db.is_empty()) {
        options.db = db.parse().ok().context("the URL's path must be a database's number")?;
    }
    options.tls.enabled |= scheme == "rediss";
    options.sentinel_tls.enabled |= scheme == "rediss";
    options.address.clear();
    match kind {
        "sentinel" => options.sentinel_address.extend(servers),
        _ => options.cluster_address.extend(servers),
    }
    Ok(options)
}

/// A user, a password and a database.
type Login<'a> = (&'a str, &'a Secret, u32);

/// Reads an address. The keys beside it fill in what it leaves out.
pub fn read(address: &str, tls: &RedisTls, (user, password, db): Login) -> Result<ConnectionInfo> {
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
        "a URL for sentinels or a cluster must stand alone, in address"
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
