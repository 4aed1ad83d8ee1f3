//! Redis, be it one server, a master behind Sentinel or a cluster.
//!
//! The [`Connector`] is the one way to it, for the bus, the engine and the consumers.

mod address;
mod connection;
mod sentinel;
mod store;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisResult, ScriptInvocation,
    TlsCertificates,
};
use sentinel::Sentinels;

use crate::options::Redis;

/// Where the servers are, and how to sign in to them.
pub struct Connector {
    topology: Topology,
    certificates: Option<TlsCertificates>,
    db: i64,
}

enum Topology {
    Single(Box<Client>),
    Cluster(Vec<Client>),
    Sentinel(Box<Sentinels>),
}

/// Connections that carry commands.
pub struct Commands {
    /// The master, or any one node of a cluster, and a connection to it.
    server: Client,
    direct: MultiplexedConnection,
    cluster: Option<ClusterConnection>,
    /// The server has refused a write as a replica does. Its address may lead to the master by now.
    is_demoted: AtomicBool,
}

impl Connector {
    pub fn new(options: &Redis) -> Result<Self> {
        let options = &address::spell_out(options.clone())?;
        let Redis { address, cluster_address, sentinel_address, tls, user, password, .. } = options;
        let certificates = address::certificates(tls)?;
        let server = |address: &str| {
            let info = address::read(address, tls, (user, password, options.db))?;
            anyhow::Ok(match certificates.clone() {
                Some(certificates) => Client::build_with_tls(info, certificates)?,
                None => Client::open(info)?,
            })
        };
        let topology = match (&address[..], &cluster_address[..], &sentinel_address[..]) {
            ([], [], []) => Topology::Single(server(DEFAULT_ADDRESS)?.into()),
            ([address], [], []) => Topology::Single(server(address.expose())?.into()),
            ([], nodes, []) => {
                Topology::Cluster(address::each(nodes).map(server).collect::<Result<_>>()?)
            }
            ([], [], _) => {
                Topology::Sentinel(Sentinels::new(options, certificates.clone())?.into())
            }
            _ => bail!(
                "set one address, or cluster_address, or sentinel_address; sharding by several \
                 addresses is not supported"
            ),
        };
        let db = match &topology {
            Topology::Single(client) => client.get_connection_info().redis_settings().db(),
            _ => options.db.into(),
        };
        Ok(Self { topology, certificates, db })
    }

    pub fn db(&self) -> i64 {
        self.db
    }

    pub async fn connect(&self) -> Result<Commands> {
        let (server, cluster) = match &self.topology {
            Topology::Single(client) => (Client::clone(client), None),
            Topology::Sentinel(sentinels) => (sentinels.settled_master().await?, None),
            Topology::Cluster(nodes) => {
                let addresses = nodes.iter().map(|node| node.get_connection_info().clone());
                let mut builder = ClusterClient::builder(addresses);
                if let Some(certificates) = self.certificates.clone() {
                    builder = builder.certs(certificates);
                }
                // A plain PUBLISH reaches every node. If this one is down, the next try takes another.
                let any = fastrand::choice(nodes).context("there is no node")?.clone();
                (any, Some(builder.build()?.get_async_connection().await?))
            }
        };
        // Callers have timeouts of their own.
        let untimed =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let direct = server.get_multiplexed_async_connection_with_config(&untimed).await?;
        Ok(Commands { server, direct, cluster, is_demoted: false.into() })
    }

    fn describe(&self) -> String {
        let servers = match &self.topology {
            Topology::Single(client) => address_of(client),
            Topology::Cluster(nodes) => {
                let nodes: Vec<_> = nodes.iter().map(address_of).collect();
                format!("the Redis Cluster at {}", nodes.join(", "))
            }
            Topology::Sentinel(sentinels) => sentinels.describe(),
        };
        if self.db == 0 { servers } else { format!("{servers}, db {}", self.db) }
    }
}

impl Commands {
    /// Runs a command on the server that has its key.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self.cluster.clone() {
            Some(mut cluster) => command.query_async(&mut cluster).await,
            None => self.watch(command.query_async(&mut self.direct.clone()).await),
        }
    }

    /// The same for a script.
    async fn invoke<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> RedisResult<T> {
        match self.cluster.clone() {
            Some(mut cluster) => call.invoke_async(&mut cluster).await,
            None => self.watch(call.invoke_async(&mut self.direct.clone()).await),
        }
    }

    /// Opens another connection to the same server, for subscribing.
    pub async fn subscriber(&self) -> RedisResult<PubSub> {
        self.server.get_async_pubsub().await
    }

    fn watch<T>(&self, result: RedisResult<T>) -> RedisResult<T> {
        result
            .inspect_err(|it| _ = self.is_demoted.fetch_or(it.code() == Some("READONLY"), Relaxed))
    }
}

fn address_of(client: &Client) -> String {
    client.get_connection_info().addr().to_string()
}

const DEFAULT_ADDRESS: &str = "127.0.0.1:6379";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn description_tells_clusters_and_sentinels_apart_and_holds_no_password() {
        let address = || vec!["redis://:secret@a:1,b:2".into()];
        let cluster = Redis { cluster_address: address(), ..Default::default() };
        let sentinel = Redis {
            sentinel_address: address(),
            sentinel_master_name: "main".into(),
            ..Default::default()
        };
        assert_eq!(
            [cluster, sentinel].map(|options| Connector::new(&options).unwrap().describe()),
            ["the Redis Cluster at a:1, b:2", "the Redis master main of a:1, b:2"]
        );
    }
}
