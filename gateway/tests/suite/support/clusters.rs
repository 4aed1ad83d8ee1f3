//! Brokers of several servers.

use std::fs;

use super::{Broker, BrokerKind, Proxy, Value, eventually, http, json};

/// Three NATS servers with JetStream. They tell their clients of one another.
pub struct NatsCluster {
    pub servers: [Broker; 3],
    /// At each index, the way between the two other servers.
    pub routes: [Proxy; 3],
    monitors: [Broker; 3],
    _reserved: [[Broker; 3]; 2],
}

impl NatsCluster {
    pub fn start() -> Self {
        let [mut servers, monitors, ends, nowhere] =
            [(); 4].map(|()| [(); 3].map(|()| Broker::stopped(BrokerKind::Nats)));
        // Each server dials the next. What it gossips leads nowhere, so there is no other route.
        let routes = [2, 0, 1].map(|far_end| Proxy::to(ends[far_end].address));
        for (index, server) in servers.iter_mut().enumerate() {
            server.start_with_config(&json!({
                "server_name": format!("n{index}"),
                "http": monitors[index].address,
                "jetstream": {"store_dir": "data"},
                "cluster": {
                    "name": "test",
                    "listen": ends[index].address,
                    "advertise": nowhere[index].address,
                    "routes": [server.url_at(routes[(index + 2) % 3].address)],
                },
            }));
        }
        let cluster = Self { servers, routes, monitors, _reserved: [ends, nowhere] };
        cluster.wait_until_whole();
        cluster
    }

    pub fn wait_until_whole(&self) {
        for monitor in &self.monitors {
            let get = |path| {
                http()
                    .get(format!("http://{}/{path}", monitor.address))
                    .send()
                    .ok()?
                    .json::<Value>()
                    .ok()
            };
            // To each other server, three routes for clients and one for the servers themselves.
            eventually("it has all its routes", || {
                get("routez").is_some_and(|it| it["num_routes"] == 8)
            });
            eventually("it is healthy", || get("healthz").is_some_and(|it| it["status"] == "ok"));
        }
    }
}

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
            eventually("it is linked", || {
                server.redis_cli("CLUSTER LINKS").matches("from").count() == 2
            });
        }
        Self { servers, _cluster_ports: reserved }
    }

    /// The keys that say where it is, in any section that takes a Redis.
    pub fn keys(&self) -> Value {
        json!({"cluster_address": self.servers.each_ref().map(|server| server.address)})
    }
}
