//! Redis as a node's broker. One connection subscribes, and another carries commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use redis::Value;
use redis::aio::PubSubSink;
use tokio::time::timeout;

use super::store::RedisStore;
use super::{Commands, Connector, Topology, address_of};
use crate::broker::{Broker, Connected, Connection, Incoming, Server};
use crate::link::PROBE_INTERVAL;

struct RedisBroker {
    connector: Arc<Connector>,
    /// What the names of an engine's keys begin with. A plain bus has none.
    root: Option<String>,
}

struct RedisConnection {
    connector: Arc<Connector>,
    commands: Arc<Commands>,
    subscriber: PubSubSink,
    store: Option<Arc<RedisStore>>,
    /// What [`Connector::leadership`] said when the connection was made.
    leadership: String,
}

impl Connector {
    pub(crate) fn into_broker(self, root: Option<String>) -> Box<dyn Broker> {
        Box::new(RedisBroker { connector: self.into(), root })
    }

    /// The pub/sub channel that carries `subject`. Redis shares its channels between all databases,
    /// so the name has to keep them apart. No configured subject can hold an `@`.
    fn channel(&self, subject: &str) -> String {
        if self.db == 0 { subject.to_owned() } else { format!("{subject}@{}", self.db) }
    }

    /// A text that changes with a failover, or when a link between a cluster's servers breaks. Either
    /// may lose messages though our own link holds.
    async fn leadership(&self, commands: &Commands) -> Result<String> {
        match &self.topology {
            Topology::Single(_) => Ok(String::new()),
            // With no sentinel to ask, there is none to fail the master over either.
            Topology::Sentinel(all) => {
                Ok(address_of(&all.master().await.unwrap_or(commands.server.clone())))
            }
            Topology::Cluster(_) => {
                let mut direct = commands.direct.clone();
                let info: String =
                    redis::cmd("CLUSTER").arg("INFO").query_async(&mut direct).await?;
                ensure!(info.contains("cluster_state:ok"), "the cluster is down");
                let fields = ["cluster_current_epoch:", "cluster_slots_ok:"];
                let state =
                    info.lines().filter(|line| fields.iter().any(|it| line.starts_with(it)));
                // Redis 6 does not have the command, and an ACL may deny it.
                let links: Vec<HashMap<String, Value>> = redis::cmd("CLUSTER")
                    .arg("LINKS")
                    .query_async(&mut direct)
                    .await
                    .unwrap_or_default();
                let is_inbound = |link: &&HashMap<_, _>| {
                    link.get("direction") == Some(&Value::BulkString("from".into()))
                };
                let mut made: Vec<_> = links
                    .iter()
                    .filter(is_inbound)
                    .map(|link| format!("{:?}", link.get("create-time")))
                    .collect();
                made.sort_unstable();
                Ok(state.collect::<String>() + &made.concat())
            }
        }
    }
}

#[async_trait]
impl Broker for RedisBroker {
    fn describe(&self) -> String {
        self.connector.describe()
    }

    async fn connect(&self, subjects: &[String]) -> Result<Connected> {
        let (connector, commands) =
            (self.connector.clone(), Arc::new(self.connector.connect().await?));
        let leadership = match connector.topology {
            Topology::Sentinel(_) => address_of(&commands.server),
            _ => connector.leadership(&commands).await?,
        };
        let (mut subscriber, stream) = commands.subscriber().await?.split();
        let channels: Vec<_> = subjects.iter().map(|subject| connector.channel(subject)).collect();
        for channel in &channels {
            subscriber
                .subscribe(channel)
                .await
                .with_context(|| format!("cannot subscribe to {channel}"))?;
        }
        let store = |root| Arc::new(RedisStore::new(commands.clone(), root, &channels[0]));
        let store = self.root.clone().map(store);
        let messages = stream.map(move |message| {
            let subject = channels.iter().position(|channel| channel == message.get_channel_name());
            Ok(Incoming::Message(
                subject.unwrap_or_default(),
                Bytes::copy_from_slice(message.get_payload_bytes()),
            ))
        });
        let is_clustered = commands.cluster.is_some();
        let id = if is_clustered { address_of(&commands.server) } else { String::new() };
        let server = Server { id, is_clustered, confirms: true };
        let connection = Arc::new(RedisConnection {
            connector,
            commands,
            subscriber,
            store: store.clone(),
            leadership,
        });
        Ok(Connected {
            connection,
            store: store.map(|it| it as _),
            server,
            messages: messages.boxed(),
        })
    }
}

#[async_trait]
impl Connection for RedisConnection {
    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<()> {
        let (channel, mut pipeline) = (self.connector.channel(subject), redis::pipe());
        for message in &messages {
            pipeline.publish(&channel, &message[..]).ignore();
        }
        let sent = pipeline.exec_async(&mut self.commands.direct.clone()).await;
        sent.with_context(|| format!("cannot publish to {channel}"))
    }

    async fn probe(&self) -> Result<()> {
        self.subscriber.clone().ping::<Value>().await?;
        redis::cmd("PING").exec_async(&mut self.commands.direct.clone()).await?;
        ensure!(!self.commands.is_demoted.load(Relaxed), "the server is a replica");
        let leadership = self.connector.leadership(&self.commands).await?;
        ensure!(
            leadership == self.leadership,
            "there has been a failover, or a break between the servers"
        );
        if let Some(store) = &self.store {
            // In a cluster it is another server's, whose trouble is not this link's.
            let _ = timeout(PROBE_INTERVAL, store.check_generation()).await;
        }
        Ok(())
    }

    /// By default Redis cuts off a subscriber that stays this far behind.
    fn message_bytes_max(&self) -> usize {
        8 << 20
    }
}
