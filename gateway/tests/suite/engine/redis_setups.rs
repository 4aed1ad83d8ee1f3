//! Redis with a password and TLS, behind Sentinel, and as a cluster.

use super::*;

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn password_and_tls_are_used() {
    let (certificate, stranger) = (Certificate::new(), Certificate::new());
    let [mut broker, secure] = [(); 2].map(|()| Broker::stopped(BrokerKind::Redis));
    broker.start_secured("open-sesame", &certificate, &secure);
    let settings = |password: &str, trusted: &Certificate| {
        let mut settings = engine_at(BrokerKind::Redis, secure.address);
        settings["engine.redis.password"] = password.into();
        settings["engine.redis.tls"] = json!({"enabled": true, "server_ca_pem": trusted.pem()});
        settings
    };
    let [one, other] = cluster(&settings("open-sesame", &certificate));
    let mut client = other.connect("ann");
    one.publish("#ann", 1);
    assert_eq!((client.data(), kept(&other, "#ann")), (json!(1), json!([1])));

    let url = format!("redis://:open-sesame@{}?tls_enabled=true", secure.address);
    let by_url = node(&json!({
        "engine.type": "redis",
        "engine.redis": {"address": url, "tls": {"server_ca_pem": certificate.pem()}},
    }));
    assert_eq!(kept(&by_url, "#ann"), json!([1]));

    for (password, trusted, cause) in
        [("open-barley", &certificate, "wrongpass"), ("open-sesame", &stranger, "certificate")]
    {
        let refused = Gateway::with(settings(password, trusted));
        assert_contains(&refused.process.wait_for_log("the bus is down").to_lowercase(), cause);
        assert!(!refused.process.stderr().contains(password));
        assert_eq!(refused.status("/ready"), 503);
    }
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn engines_on_different_databases_do_not_hear_each_other() {
    let broker = store(BrokerKind::Redis);
    let at = |path: &str, db: u32| {
        let address = format!("{}{path}", broker.url());
        json!({"engine.type": "redis", "engine.redis": {"address": address, "db": db}})
    };
    // The last two are one installation, whose database is given in either way.
    let nodes = [at("", 0), at("", 1), at("/2", 0), at("", 2)].map(|settings| node(&settings));
    let token = token::with(json!({"sub": "ann", "channels": ["plain:a"]}));
    let mut tabs = nodes.each_ref().map(|node| node.open(&token).connected());
    for channel in ["#ann", "plain:a"] {
        for (db, node) in nodes[..3].iter().enumerate() {
            publish(node, channel, db);
        }
        assert_eq!(tabs.each_mut().map(|tab| tab.data()), [0, 1, 2, 2]);
    }
    nodes[2..].iter().for_each(|node| wait_until_met(node, 2));
    call(&nodes[2], "disconnect", json!({"user": "ann"}));
    for (node, tab) in nodes[..2].iter().zip(&mut tabs) {
        node.assert_reaches("plain:a", tab);
    }

    assert_eq!(
        broker.redis_cli("PUBSUB NUMSUB doorbell.v1.events doorbell.v1.events@2"),
        "doorbell.v1.events\n1\ndoorbell.v1.events@2\n2"
    );
    assert_eq!(broker.redis_cli("-n 2 LLEN doorbell.v1.events{c#ann}"), "1");
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn cluster_conforms() {
    let redis = RedisCluster::start();
    let [one, other] = cluster(&json!({"engine.type": "redis", "engine.redis": redis.keys()}));
    conformance::run_all(&one, &other);
    redis.servers.iter().for_each(|server| assert_ne!(server.redis_cli("DBSIZE"), "0"));
}

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn link_to_a_demoted_server_is_made_again() {
    let [broker, successor] = [(); 2].map(|()| store(BrokerKind::Redis));
    let node = node(&engine_at(BrokerKind::Redis, broker.address));
    broker.redis_cli(&format!("REPLICAOF 127.0.0.1 {}", successor.address.port()));
    assert_eq!(node.api("publish", json!({"channel": "a", "data": 1}))["error"]["code"], 100);
    node.process.wait_for_log("the server is a replica");
}
