//! Brokers of several servers.

use std::fs;

use super::{Broker, BrokerKind, Value, eventually, json};

/// A Redis master, its replica and a sentinel.
pub struct Watched {
    pub master: Broker,
    pub replica: Broker,
    pub sentinel: Broker,
}

impl Watched {
    pub fn start() -> Self {
        let [mut master, mut replica, mut sentinel] =
            [(); 3].map(|()| Broker::stopped(BrokerKind::Redis));
        let port = master.address.port().to_string();
        master.start_with(&["--repl-diskless-sync-delay", "0"]);
        replica.start_with(&["--replicaof", "127.0.0.1", &port]);
        eventually("the replica follows", || replica.redis_cli("ROLE").contains("connected"));
        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 1\nsentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 3000\n"
        );
        fs::write(sentinel.folder().join("sentinel.conf"), config).unwrap();
        sentinel.start_with(&["sentinel.conf", "--sentinel"]);
        eventually("the sentinel knows the replica", || {
            sentinel.redis_cli("SENTINEL REPLICAS main").contains("master-link-status\nok")
        });
        Self { master, replica, sentinel }
    }

    /// The keys that say where it is, in any section that takes a Redis.
    pub fn keys(&self) -> Value {
        json!({"sentinel_address": [self.sentinel.address], "sentinel_master_name": "main"})
    }

    pub fn settings(&self) -> Value {
        json!({"engine.type": "redis", "engine.redis": self.keys()})
    }
}

/// Three masters, with no replicas.
pub struct RedisCluster {
    pub servers: [Broker; 3],
    _cluster_ports: [Broker; 3],
}

impl RedisCluster {
    pub fn start() -> Self {
        let [mut servers, reserved] =
            [(); 2].map(|()| [(); 3].map(|()| Broker::stopped(BrokerKind::Redis)));
        let ports = reserved.each_ref().map(|reserved| reserved.address.port().to_string());
        let first = servers[0].address.port();
        for (index, slots) in ["0 5000", "5001 11000", "11001 16383"].into_iter().enumerate() {
            let server = &mut servers[index];
            server.start_with(&["--cluster-enabled", "yes", "--cluster-port", &ports[index]]);
            assert_eq!(server.redis_cli(&format!("CLUSTER ADDSLOTSRANGE {slots}")), "OK");
            server.redis_cli(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            server.redis_cli(&format!("CLUSTER MEET 127.0.0.1 {first} {}", ports[0]));
        }
        for server in &servers {
            eventually("it forms", || server.redis_cli("CLUSTER INFO").contains("state:ok"));
        }
        Self { servers, _cluster_ports: reserved }
    }

    /// The keys that say where it is, in any section that takes a Redis.
    pub fn keys(&self) -> Value {
        json!({"cluster_address": self.servers.each_ref().map(|server| server.address)})
    }
}
