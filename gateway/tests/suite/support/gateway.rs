//! A running gateway, and its HTTP side.

use std::net::SocketAddr;
use std::sync::LazyLock;

use reqwest::blocking::Response;
use reqwest::redirect::Policy;

use super::{
    Client, Doorbell, PATIENCE, Process, Upgrade, Value, eventually, json, token, wait_for,
};

pub const API_KEY: &str = "api-key-of-the-test-suite";

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    /// Where the API, health and metrics are: `address`, unless there is an internal port.
    pub internal_address: SocketAddr,
    pub doorbell: Doorbell,
}

impl Gateway {
    /// Serves with [`token::SECRET`], [`API_KEY`] and otherwise the defaults.
    pub fn start() -> Self {
        Self::with(json!({}))
    }

    /// Like [`Self::start`], with settings on top: `json!({"client.ping_interval": "1s"})`.
    /// A `null` leaves the key unset.
    pub fn with(settings: Value) -> Self {
        Self::of(Doorbell::new(), settings)
    }

    pub fn of(doorbell: Doorbell, settings: Value) -> Self {
        let Value::Object(mut flat) = settings else { panic!("settings are an object") };
        flat.entry("http_server.address").or_insert(json!("127.0.0.1"));
        flat.entry("http_server.port").or_insert(json!(0));
        flat.entry("http_api.key").or_insert(json!(API_KEY));
        flat.entry("client.token.hmac_secret_key").or_insert(json!(token::SECRET));

        let mut config = json!({});
        for (key, value) in flat.iter().filter(|(_, value)| !value.is_null()) {
            *key.split('.').fold(&mut config, |table, name| &mut table[name]) = value.clone();
        }
        let doorbell = doorbell.file("config.json", &config.to_string());
        let gateway = Self::launch(doorbell, "serve --config config.json");
        if flat.contains_key("http_server.internal_port") {
            gateway.with_internal_port()
        } else {
            gateway
        }
    }

    /// For one that has an internal port: finds out which it is.
    pub fn with_internal_port(self) -> Self {
        Self { internal_address: logged_address(&self.process, "internal_address"), ..self }
    }

    /// Runs any command that serves, and waits until it listens.
    pub fn launch(doorbell: Doorbell, args: &str) -> Self {
        let process = doorbell.spawn(args);
        let address = logged_address(&process, "address");
        Self { process, address, internal_address: address, doorbell }
    }

    /// Begins an upgrade request for a path and query.
    pub fn upgrade(&self, target: &str) -> Upgrade {
        Upgrade::new(self.address, target)
    }

    /// Opens `/notify` with a token in the query. Nothing has been read yet.
    #[track_caller]
    pub fn open(&self, token: &str) -> Client {
        self.upgrade(&format!("/notify?token={token}")).open()
    }

    /// Signs `user` in, and reads the `connect` push.
    #[track_caller]
    pub fn connect(&self, user: &str) -> Client {
        self.open(&token::of(user)).connected()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.internal_address)
    }

    /// The status of a GET without the API key.
    pub fn status(&self, path: &str) -> u16 {
        http().get(self.url(path)).send().unwrap().status().as_u16()
    }

    /// POSTs `body`, byte for byte, with the API key.
    pub fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> Response {
        http().post(self.url(path)).header("X-API-Key", API_KEY).body(body.into()).send().unwrap()
    }

    /// Calls an API method and returns its reply, which may be an error.
    #[track_caller]
    pub fn api(&self, method: &str, request: Value) -> Value {
        let response = self.post(&format!("/api/{method}"), request.to_string());
        assert_eq!(response.status(), 200, "{:?}", response.text());
        response.json().unwrap()
    }

    /// Publishes through the API, which must succeed.
    #[track_caller]
    pub fn publish(&self, channel: &str, data: impl Into<Value>) {
        let reply = self.api("publish", json!({"channel": channel, "data": data.into()}));
        assert!(reply["result"].is_object(), "{reply}");
    }

    /// Asserts that the next thing `client` hears is an event published now: it is in `channel`,
    /// and nothing else was on its way.
    #[track_caller]
    pub fn assert_reaches(&self, channel: &str, client: &mut Client) {
        self.publish(channel, "marker");
        assert_eq!(client.push(), json!({"channel": channel, "pub": {"data": "marker"}}));
    }

    pub fn metrics(&self) -> String {
        let request = http().get(self.url("/metrics")).header("X-API-Key", API_KEY);
        request.send().unwrap().error_for_status().unwrap().text().unwrap()
    }

    /// The value of a series, written with its labels. One that has not appeared yet is zero.
    pub fn metric(&self, series: &str) -> f64 {
        let metrics = self.metrics();
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, value: u32) {
        eventually(&format!("{series} is {value}"), || self.metric(series) == f64::from(value));
    }

    /// Waits until `/ready` fails with a cause that holds `part`.
    #[track_caller]
    pub fn wait_for_objection(&self, part: &str) {
        eventually(&format!("/ready says {part:?}"), || {
            let response = http().get(self.url("/ready")).send().unwrap();
            response.status() == 503 && response.text().unwrap().contains(part)
        });
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the gateway is ready", || self.status("/ready") == 200);
    }
}

/// `doorbell demo`, and what it printed.
pub struct Demo {
    pub gateway: Gateway,
    pub link: String,
    pub curl_line: String,
}

impl Demo {
    pub fn start(flags: &str) -> Self {
        let gateway = Gateway::launch(Doorbell::new(), &format!("demo --port 0 {flags}"));
        let (link, curl_line) = wait_for("a link and a curl line", || {
            let stdout = gateway.process.stdout();
            let link = stdout.split_whitespace().find(|word| word.contains("/signin?token="))?;
            let curl = stdout.lines().map(str::trim).find(|line| line.starts_with("curl "))?;
            Some((link.to_owned(), curl.to_owned()))
        });
        Self { gateway, link, curl_line }
    }

    pub fn token(&self) -> &str {
        self.link.split_once("token=").unwrap().1
    }
}

/// An HTTP client that follows no redirect and keeps no connection.
pub fn http() -> &'static reqwest::blocking::Client {
    static CLIENT: LazyLock<reqwest::blocking::Client> = LazyLock::new(|| {
        let builder = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]);
        builder
            .redirect(Policy::none())
            .pool_max_idle_per_host(0)
            .timeout(PATIENCE)
            .build()
            .unwrap()
    });
    &CLIENT
}

#[track_caller]
fn logged_address(process: &Process, field: &str) -> SocketAddr {
    let rest = process.wait_for_log(&format!("listening {field}="));
    rest.split(' ').next().unwrap().parse().unwrap()
}
