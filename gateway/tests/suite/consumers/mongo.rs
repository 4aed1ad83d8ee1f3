//! A MongoDB change stream, on a replica set of one.

use std::net::SocketAddr;
use std::process::Command;

use mongodb::bson::oid::ObjectId;
use mongodb::bson::{DateTime, Document, doc};
use mongodb::{Client, Collection};

use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Source, assert_hears, consumer, node, runtime};
use crate::support::*;

super::promises!(Mongo, "needs mongod and redis-server; run scripts/test");

#[test]
#[ignore = "needs mongod; run scripts/test"]
fn a_document_arrives_as_plain_json_and_the_stream_outlives_a_drop() {
    let mongo = Mongo::start();
    let gateway = node(&mongo, json!({}));
    let mut ann = gateway.connect("ann");
    let (id, at) = (ObjectId::new(), DateTime::from_millis(1500));
    mongo.insert(doc! {"_id": id, "to": "ann", "list": [{"at": at}, 1_i64 << 60, 0.5]});
    let list = json!([{"at": "1970-01-01T00:00:01.5Z"}, 1_i64 << 60, 0.5]);
    assert_eq!(ann.data(), json!({"_id": id.to_hex(), "to": "ann", "list": list}));

    mongo.run(mongo.collection("events").drop()).unwrap();
    mongo.send(0);
    assert_hears(&mut ann, 0..1);
}

pub struct Mongo {
    client: Client,
    runtime: Runtime,
    port: Port,
    process: Option<Process>,
    folder: TempDir,
}

impl Mongo {
    pub fn running() -> Self {
        let (port, folder, runtime) = (Port::reserve(), TempDir::new().unwrap(), runtime());
        let client = runtime.block_on(Client::with_uri_str(url(port.address))).unwrap();
        let set = doc! {"_id": "test", "members": [{"_id": 0, "host": port.address.to_string()}]};
        let mut mongo = Self { client, runtime, port, process: None, folder };
        mongo.spawn();
        mongo
            .run(mongo.client.database("admin").run_command(doc! {"replSetInitiate": set}))
            .unwrap();
        mongo.wait_until_primary();
        mongo
    }

    pub fn url(&self) -> String {
        url(self.port.address)
    }

    fn spawn(&mut self) {
        let mongod = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/tools/mongodb/bin/mongod");
        let flags = "--replSet test --bind_ip 127.0.0.1 --nounixsocket --dbpath . --logpath log";
        let mut command = Command::new(mongod);
        command.args(flags.split(' ')).args(["--port", &self.port.address.port().to_string()]);
        self.process = Some(Process::spawn(command.current_dir(&self.folder)));
    }

    fn wait_until_primary(&self) {
        eventually("the member is primary", || {
            let hello = self.run(self.client.database("admin").run_command(doc! {"hello": 1}));
            hello.is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap())
        });
    }

    fn run<T>(&self, action: impl IntoFuture<Output = T>) -> T {
        self.runtime.block_on(async { action.await })
    }

    fn collection(&self, name: &str) -> Collection<Document> {
        self.client.database("app").collection(name)
    }

    fn insert(&self, document: Document) {
        self.run(self.collection("events").insert_one(document)).unwrap();
    }

    fn state(&self) -> Document {
        self.run(self.collection("doorbell_consumers").find_one(doc! {})).unwrap().unwrap()
    }
}

impl Source for Mongo {
    fn start() -> Self {
        Self::running()
    }

    fn address(&self) -> SocketAddr {
        self.port.address
    }

    fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.process = None;
        meanwhile();
        self.spawn();
        self.wait_until_primary();
    }

    fn send_document(&self, document: Value) {
        self.insert(mongodb::bson::serialize_to_document(&document).unwrap());
    }

    fn consumer(&self, address: SocketAddr) -> Value {
        let keys = json!({"url": url(address), "database": "app", "collection": "events", "channel": "#{to}"});
        consumer("mongodb", keys)
    }

    fn send(&self, n: u32) {
        self.insert(doc! {"to": "ann", "n": n});
    }

    fn send_poison(&self) {
        self.insert(doc! {"from": "ann"});
        self.insert(doc! {"to": ["ann"]});
        self.insert(doc! {"to": "ann", "text": "a".repeat((16 << 20) - 100)});
    }

    fn wait_until_acknowledged(&self) {
        // One save may have been on its way already.
        for _ in 0..2 {
            let before = self.state();
            eventually("the token is saved", || self.state() != before);
        }
    }

    fn redeliver(&self, send: impl FnOnce()) {
        let mut earlier = self.state();
        send();
        earlier.insert("holder", "a node that has died");
        self.run(self.collection("doorbell_consumers").replace_one(doc! {}, earlier)).unwrap();
    }
}

fn url(address: SocketAddr) -> String {
    format!("mongodb://{address}/?directConnection=true")
}
