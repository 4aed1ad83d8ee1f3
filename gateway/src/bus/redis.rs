//! The link to Redis, be it one server, a master behind Sentinel or a cluster.
//!
//! One connection subscribes, and another carries commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use redis::aio::{MultiplexedConnection, PubSubSink};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, FromRedisValue,
    ScriptInvocation, TlsCertificates, Value,
};

use super::{Messages, PROBE_INTERVAL, SILENCE_MAX, redis_address};
use crate::config::{self, RedisTls, Secret};

/// Where the servers are.
#[derive(Clone)]
pub struct Servers {
    topology: Topology,
    certificates: Option<TlsCertificates>,
}

#[derive(Clone)]
enum Topology {
    Single(Client),
    Cluster(Vec<Client>),
    /// `master` has all but the address, which the sentinels give.
    Sentinel {
        sentinels: Vec<Client>,
        name: String,
        master: Box<ConnectionInfo>,
        succession: Arc<Mutex<Succession>>,
    },
}

/// A master that has been replaced goes on taking writes from nodes that have not noticed yet. Were
/// we to move at once, our clients would miss those after having been told of the gap.
#[derive(Default)]
struct Succession {
    master: Option<(String, u16)>,
    changed: Option<Instant>,
}

impl Succession {
    /// Whether every node has had the time to leave the master before this one.
    fn is_settled(&mut self, master: (String, u16)) -> bool {
        if self.master.replace(master.clone()).is_some_and(|before| before != master) {
            self.changed = Some(Instant::now());
        }
        self.changed.is_none_or(|changed| changed.elapsed() >= PROBE_INTERVAL + SILENCE_MAX)
    }
}

pub struct Link {
    servers: Servers,
    subscriber: PubSubSink,
    /// Of the server that the subscription is on.
    direct: MultiplexedConnection,
    cluster: Option<ClusterConnection>,
    /// The server has refused a write as a replica does. Its address may lead to the master by now.
    demoted: AtomicBool,
    /// Which servers were in charge when the link was made.
    arrangement: String,
}

impl Servers {
    pub fn new(config: &config::Redis) -> Result<Self> {
        let (certificates, sentinel_certificates) =
            (certificates(&config.tls)?, certificates(&config.sentinel_tls)?);
        let data = |address: &str| {
            info(address, config.tls.enabled, &config.user, &config.password, config.db)
        };
        let sentinel = |address: &Secret| {
            let info = info(
                address.expose(),
                config.sentinel_tls.enabled,
                &config.sentinel_user,
                &config.sentinel_password,
                0,
            )?;
            client(info, sentinel_certificates.as_ref())
        };
        let server = |address: &str| client(data(address)?, certificates.as_ref());
        let topology = match (
            &config.address[..],
            &config.cluster_address[..],
            &config.sentinel_address[..],
        ) {
            ([], [], []) => Topology::Single(server(DEFAULT_ADDRESS)?),
            ([address], [], []) => Topology::Single(server(address.expose())?),
            ([], nodes, []) => {
                let nodes = nodes.iter().flat_map(|nodes| nodes.expose().split(','));
                Topology::Cluster(nodes.map(server).collect::<Result<_>>()?)
            }
            ([], [], sentinels) => {
                ensure!(
                    !config.sentinel_master_name.is_empty(),
                    "sentinel_address needs sentinel_master_name"
                );
                let sentinels = sentinels
                    .iter()
                    .flat_map(|all| all.expose().split(','))
                    .map(|one| sentinel(&one.into()));
                let master = Box::new(data(DEFAULT_ADDRESS)?);
                Topology::Sentinel {
                    sentinels: sentinels.collect::<Result<_>>()?,
                    name: config.sentinel_master_name.clone(),
                    master,
                    succession: Arc::default(),
                }
            }
            _ => bail!(
                "set one address, or cluster_address, or sentinel_address; sharding by several addresses is not supported"
            ),
        };
        Ok(Self { topology, certificates })
    }

    /// For logs, and to tell one broker from another. It holds no password.
    pub fn describe(&self) -> String {
        let address = |client: &Client| client.get_connection_info().addr().to_string();
        let list = |clients: &[Client]| clients.iter().map(address).collect::<Vec<_>>().join(", ");
        let servers = match &self.topology {
            Topology::Single(client) => address(client),
            Topology::Cluster(nodes) => format!("the Redis Cluster at {}", list(nodes)),
            Topology::Sentinel { name, sentinels, .. } => {
                format!("the Redis master {name} of {}", list(sentinels))
            }
        };
        match self.db() {
            0 => servers,
            db => format!("{servers}, db {db}"),
        }
    }

    pub(super) async fn connect(&self, subjects: &[String]) -> Result<(Link, Messages)> {
        let client = match &self.topology {
            Topology::Single(client) => client.clone(),
            // A plain PUBLISH reaches every node. If this one is down, the next try takes another.
            Topology::Cluster(nodes) => {
                fastrand::choice(nodes).context("there is no node")?.clone()
            }
            Topology::Sentinel { sentinels, name, master, succession } => {
                let (host, port) = find_master(sentinels, name).await?;
                let settled = succession.lock().is_settled((host.clone(), port));
                ensure!(settled, "waiting for all nodes to leave the old master");
                let address = match master.addr() {
                    ConnectionAddr::TcpTls { .. } => {
                        ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
                    }
                    _ => ConnectionAddr::Tcp(host, port),
                };
                client(master.clone().set_addr(address), self.certificates.as_ref())?
            }
        };
        let mut direct = multiplexed(&client).await?;
        let cluster = match &self.topology {
            Topology::Cluster(nodes) => {
                let builder = ClusterClient::builder(
                    nodes.iter().map(|node| node.get_connection_info().clone()),
                );
                let builder = self
                    .certificates
                    .iter()
                    .cloned()
                    .fold(builder, |builder, certificates| builder.certs(certificates));
                Some(builder.build()?.get_async_connection().await?)
            }
            _ => None,
        };
        let arrangement = self.arrangement(&mut direct).await?;
        if let Topology::Sentinel { .. } = self.topology {
            ensure!(
                arrangement == client.get_connection_info().addr().to_string(),
                "the master is changing"
            );
        }

        let (mut subscriber, stream) = client.get_async_pubsub().await?.split();
        let channels: Vec<_> = subjects.iter().map(|subject| self.channel(subject)).collect();
        for channel in &channels {
            subscriber.subscribe(channel).await?;
        }
        let messages = stream.map(move |message| {
            let subject = channels.iter().position(|channel| channel == message.get_channel_name());
            Ok((subject.unwrap_or_default(), Bytes::copy_from_slice(message.get_payload_bytes())))
        });
        Ok((
            Link {
                servers: self.clone(),
                subscriber,
                direct,
                cluster,
                demoted: false.into(),
                arrangement,
            },
            messages.boxed(),
        ))
    }

    /// The pub/sub channel that carries `subject`. Redis shares its channels between all databases,
    /// so the name has to keep them apart. No configured subject can hold an `@`.
    fn channel(&self, subject: &str) -> String {
        match self.db() {
            0 => subject.to_owned(),
            db => format!("{subject}@{db}"),
        }
    }

    fn db(&self) -> i64 {
        match &self.topology {
            Topology::Single(client) => client.get_connection_info().redis_settings().db(),
            Topology::Sentinel { master, .. } => master.redis_settings().db(),
            Topology::Cluster(nodes) => nodes[0].get_connection_info().redis_settings().db(),
        }
    }

    /// A text that changes with a failover, which may lose messages though our own link holds.
    async fn arrangement(&self, direct: &mut MultiplexedConnection) -> Result<String> {
        match &self.topology {
            Topology::Single(_) => Ok(String::new()),
            Topology::Sentinel { sentinels, name, .. } => {
                find_master(sentinels, name).await.map(|(host, port)| format!("{host}:{port}"))
            }
            Topology::Cluster(_) => {
                let info: String = redis::cmd("CLUSTER").arg("INFO").query_async(direct).await?;
                ensure!(info.contains("cluster_state:ok"), "the cluster is down");
                let telling = ["cluster_current_epoch:", "cluster_slots_ok:"];
                Ok(info
                    .lines()
                    .filter(|line| telling.iter().any(|name| line.starts_with(name)))
                    .collect())
            }
        }
    }
}

impl Link {
    /// Runs a script on the server that has its keys.
    pub async fn invoke<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> Result<T> {
        let result = match self.cluster.clone() {
            Some(mut cluster) => call.invoke_async(&mut cluster).await,
            None => call.invoke_async(&mut self.direct.clone()).await,
        };
        if result.as_ref().is_err_and(|error| error.code() == Some("READONLY")) {
            self.demoted.store(true, Relaxed);
        }
        Ok(result?)
    }

    /// The pub/sub channel on which a script must publish for `subject` to be heard.
    pub fn channel(&self, subject: &str) -> String {
        self.servers.channel(subject)
    }

    /// Whether the library may send a script again after losing its answer.
    pub fn may_repeat(&self) -> bool {
        self.cluster.is_some()
    }

    pub(super) async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        let (channel, mut pipeline) = (self.channel(subject), redis::pipe());
        for message in &messages {
            pipeline.publish(&channel, &message[..]).ignore();
        }
        Ok(pipeline.exec_async(&mut self.direct.clone()).await?)
    }

    pub(super) async fn probe(&self) -> Result<()> {
        let mut direct = self.direct.clone();
        self.subscriber.clone().ping::<Value>().await?;
        redis::cmd("PING").exec_async(&mut direct).await?;
        ensure!(!self.demoted.load(Relaxed), "the server is a replica");
        match self.servers.arrangement(&mut direct).await {
            Ok(arrangement) => {
                ensure!(arrangement == self.arrangement, "there has been a failover")
            }
            // With no sentinel to ask, there is none to fail the master over either.
            Err(_) if matches!(self.servers.topology, Topology::Sentinel { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// Takes the first answer, so that a sentinel that is down costs no wait.
async fn find_master(sentinels: &[Client], name: &str) -> Result<(String, u16)> {
    let ask = |sentinel| {
        Box::pin(async move {
            let mut question = redis::cmd("SENTINEL");
            let master: Option<_> = question
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(name)
                .query_async(&mut multiplexed(sentinel).await?)
                .await?;
            master.context("the sentinel knows no master of that name")
        })
    };
    Ok(futures_util::future::select_ok(sentinels.iter().map(ask)).await?.0)
}

async fn multiplexed(client: &Client) -> Result<MultiplexedConnection> {
    // The supervisor's own timeouts cover it.
    let untimed =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    Ok(client.get_multiplexed_async_connection_with_config(&untimed).await?)
}

/// Reads an address. The keys beside it fill in what it leaves out.
fn info(
    address: &str,
    tls: bool,
    user: &str,
    password: &Secret,
    db: u32,
) -> Result<ConnectionInfo> {
    let info = redis_address(address, tls)?;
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

fn client(info: ConnectionInfo, certificates: Option<&TlsCertificates>) -> Result<Client> {
    Ok(match certificates {
        Some(certificates) => Client::build_with_tls(info, certificates.clone())?,
        None => Client::open(info)?,
    })
}

fn certificates(tls: &RedisTls) -> Result<Option<TlsCertificates>> {
    let pem = (!tls.server_ca_pem.is_empty()).then(|| crate::tls::read_pem(&tls.server_ca_pem));
    Ok(pem
        .transpose()
        .context("server_ca_pem")?
        .map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) }))
}

const DEFAULT_ADDRESS: &str = "127.0.0.1:6379";
/// By default Redis cuts off a subscriber that stays this far behind.
pub(super) const MESSAGE_BYTES_MAX: usize = 8 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn description_tells_clusters_and_sentinels_apart_and_holds_no_password() {
        let address = || vec!["redis://:secret@a:1,b:2".into()];
        let cluster = config::Redis { cluster_address: address(), ..Default::default() };
        let sentinel = config::Redis {
            sentinel_address: address(),
            sentinel_master_name: "main".into(),
            ..Default::default()
        };
        assert_eq!(
            [cluster, sentinel].map(|config| Servers::new(&config).unwrap().describe()),
            ["the Redis Cluster at a:1, b:2", "the Redis master main of a:1, b:2"]
        );
    }
}
