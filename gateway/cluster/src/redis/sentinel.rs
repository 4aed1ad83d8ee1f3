//! The master that sentinels name.

use anyhow::{Result, ensure};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{Client, ConnectionInfo, TlsCertificates, TlsMode};
use tokio::time::Instant;

use super::{address, address_of};
use crate::link::{PROBE_INTERVAL, SILENCE_MAX};
use crate::options::Redis;

pub struct Sentinels {
    all: Vec<ConnectionInfo>,
    options: Redis,
    /// For the master, and for the sentinels.
    certificates: [Option<TlsCertificates>; 2],
    /// The address of the last master that was found, and when it replaced another.
    last_master: Mutex<Option<(String, Option<Instant>)>>,
}

impl Sentinels {
    pub fn new(options: &Redis, for_master: Option<TlsCertificates>) -> Result<Self> {
        let Redis { sentinel_tls: tls, sentinel_user, sentinel_password, .. } = options;
        let has_name = !options.sentinel_master_name.is_empty();
        ensure!(has_name, "sentinel_address needs sentinel_master_name");
        let read = |address| address::read(address, tls, (sentinel_user, sentinel_password, 0));
        let sentinels = Self {
            all: address::each(&options.sentinel_address).map(read).collect::<Result<_>>()?,
            certificates: [for_master, address::certificates(tls)?],
            options: options.clone(),
            last_master: Mutex::default(),
        };
        sentinels.client(&sentinels.all[0])?;
        Ok(sentinels)
    }

    pub fn describe(&self) -> String {
        let all: Vec<_> = self.all.iter().map(|sentinel| sentinel.addr().to_string()).collect();
        format!("the Redis master {} of {}", self.options.sentinel_master_name, all.join(", "))
    }

    /// Takes the first answer, so that a sentinel that is down costs no wait.
    pub async fn master(&self) -> Result<Client> {
        let ask = |sentinel| {
            Box::pin(async move { anyhow::Ok(self.client(sentinel)?.async_get_client().await?) })
        };
        Ok(select_ok(self.all.iter().map(ask)).await?.0)
    }

    /// Fails until every node has had the time to leave the master before this one. That master goes
    /// on taking writes from nodes that have not noticed yet. Were we to move at once, our clients
    /// would miss those after having been told of the gap.
    pub async fn settled_master(&self) -> Result<Client> {
        let master = self.master().await?;
        let mut last = self.last_master.lock();
        let (address, changed) = last.get_or_insert_with(|| (address_of(&master), None));
        if *address != address_of(&master) {
            (*address, *changed) = (address_of(&master), Some(Instant::now()));
        }
        let is_settled = changed.is_none_or(|at| at.elapsed() >= PROBE_INTERVAL + SILENCE_MAX);
        ensure!(is_settled, "waiting for all nodes to leave the old master");
        Ok(master)
    }

    fn client(&self, sentinel: &ConnectionInfo) -> Result<SentinelClient> {
        type Builder = SentinelClientBuilder;
        fn with<T>(builder: Builder, value: Option<T>, set: fn(Builder, T) -> Builder) -> Builder {
            value.into_iter().fold(builder, set)
        }
        let given = |text| Some(text).filter(|text: &&str| !text.is_empty());
        let Redis { sentinel_master_name: name, user, password, tls, db, .. } = &self.options;
        let ([for_master, for_sentinel], login) =
            (self.certificates.clone(), sentinel.redis_settings());
        let mut it = Builder::new([sentinel.addr().clone()], name, SentinelServerType::Master)?;
        it = with(it, login.username(), Builder::set_client_to_sentinel_username);
        it = with(it, login.password(), Builder::set_client_to_sentinel_password);
        it = with(it, for_sentinel, Builder::set_client_to_sentinel_certificates);
        it = with(it, given(user), Builder::set_client_to_redis_username);
        it = with(it, given(password.expose()), Builder::set_client_to_redis_password);
        it =
            with(it, tls.enabled.then_some(TlsMode::Secure), Builder::set_client_to_redis_tls_mode);
        it = with(it, for_master, Builder::set_client_to_redis_certificates);
        Ok(it.set_client_to_redis_db((*db).into()).build()?)
    }
}
