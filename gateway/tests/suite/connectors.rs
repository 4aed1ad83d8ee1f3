//! The bus and the consumers reach a broker in every way that an engine does.

use crate::support::*;

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn redis_behind_sentinel_serves_a_bus_and_a_consumer() {
    let redis = Watched::start();
    assert_serves_both(redis.keys(), &redis.master, "");
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn one_url_may_name_the_sentinels() {
    let (redis, absent) = (Watched::start(), Port::reserve());
    let (first, second) = (absent.address, redis.sentinel.address);
    let url = format!("redis+sentinel://{first}?sentinel_master_name=main&addr={second}");
    assert_serves_both(json!({"address": url}), &redis.master, "");
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn redis_cluster_serves_a_bus_and_a_consumer() {
    let redis = RedisCluster::start();
    assert_serves_both(redis.keys(), &redis.servers[0], "-c ");
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn redis_with_a_password_and_a_private_authority_serves_a_bus_and_a_consumer() {
    let certificate = Certificate::new();
    let [mut broker, secure] = [(); 2].map(|()| Broker::stopped(BrokerKind::Redis));
    broker.start_secured("open-sesame", &certificate, &secure);
    let keys = json!({
        "address": format!("rediss://{}", secure.address),
        "password": "open-sesame",
        "tls": {"server_ca_pem": certificate.path()},
    });
    assert_serves_both(keys, &broker, "-a open-sesame ");
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn nats_with_a_password_and_a_private_authority_is_found_in_a_list() {
    let certificate = Certificate::new();
    let [mut broker, absent] = [(); 2].map(|()| Broker::stopped(BrokerKind::Nats));
    let flags = format!(
        "--jetstream --store_dir data --user ann --pass open-sesame --tls --tlscert {} --tlskey {}",
        certificate.path().display(),
        certificate.key_path().display(),
    );
    broker.start_with(&flags.split(' ').collect::<Vec<_>>());
    let url = format!("{},{}", absent.url(), broker.url());
    let mut keys = json!({
        "username": "ann",
        "password": "open-sesame",
        "tls": {"server_ca_pem": certificate.path()},
    });
    let on_bus = json!({"bus.url": url, "bus.nats": keys});
    keys["url"] = url.into();
    for settings in [on_bus, json!({"engine.type": "nats", "engine.nats": keys})] {
        let nodes = [(); 2].map(|()| Gateway::with(settings.clone()));
        nodes.iter().for_each(Gateway::wait_until_ready);
        nodes[0].assert_reaches("#ann", &mut nodes[1].connect("ann"));
    }
}

/// An entry that one node consumes must reach a client of another, by way of the bus.
fn assert_serves_both(keys: Value, server: &Broker, cli_flags: &str) {
    let (mut bus, mut stream) = (keys.clone(), keys);
    let url = bus.as_object_mut().unwrap().remove("address");
    (stream["streams"], stream["consumer_group"]) = (json!(["events"]), json!("group"));
    let consumer =
        json!({"name": "a", "enabled": true, "type": "redis_stream", "redis_stream": stream});
    let edge = Gateway::with(json!({"bus.url": url, "bus.redis": bus}));
    let reader = Gateway::with(json!({"bus.url": url, "bus.redis": bus, "consumers": [consumer]}));
    edge.wait_until_ready();
    reader.process.wait_for_log("consuming");
    let mut ann = edge.connect("ann");
    let request = json!({"channel": "#ann", "data": 1});
    server.redis_cli(&format!("{cli_flags}XADD events * method publish payload {request}"));
    assert_eq!(ann.data(), 1);
}
