//! Behind nginx and HAProxy, with the files in `deploy/`. Only addresses and paths are replaced.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use rustix::process::Signal;
use rustls::version::TLS13;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::notify_sse::history;
use crate::support::*;

#[test]
#[ignore = "needs nginx; run scripts/test"]
fn every_transport_works_behind_nginx() {
    let site = Site::new(false);
    let _proxy = site.start_nginx();
    site.check_transports();
}

#[test]
#[ignore = "needs haproxy; run scripts/test"]
fn every_transport_works_behind_haproxy() {
    let site = Site::new(true);
    let _proxy = site.start_haproxy();
    site.check_transports();
}

#[test]
#[ignore = "needs nginx; run scripts/test"]
fn nginx_logs_a_failure_without_its_token() {
    let mut site = Site::new(false);
    let proxy = site.start_nginx();
    let logs = site.logs_of_an_outage(proxy, 502);
    assert_contains(&logs, "GET /notify 502");
}

#[test]
#[ignore = "needs haproxy; run scripts/test"]
fn haproxy_logs_no_token() {
    let mut site = Site::new(true);
    let proxy = site.start_haproxy();
    site.logs_of_an_outage(proxy, 503);
}

struct Site {
    /// The proxy's.
    address: SocketAddr,
    gateway: Gateway,
    certificate: Certificate,
    /// The proxy's working folder.
    folder: TempDir,
    /// Bound but not listening, which keeps the port for the proxy.
    _reservation: Socket,
}

impl Site {
    fn new(proxy_protocol: bool) -> Self {
        let mut settings = history();
        settings["http_server.internal_port"] = 0.into();
        settings["http_server.trusted_proxies"] = json!(["127.0.0.1"]);
        settings["http_server.proxy_protocol"] = proxy_protocol.into();
        settings["http_stream.enabled"] = true.into();
        settings["limits.address_connection_limit"] = 1.into();
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        Self {
            address: socket.local_addr().unwrap().as_socket().unwrap(),
            gateway: Gateway::with(settings),
            certificate: Certificate::new(),
            folder: TempDir::new().unwrap(),
            _reservation: socket,
        }
    }

    /// The main configuration logs all that it can, short of debugging.
    fn start_nginx(&self) -> Process {
        let server = self.localize(
            include_str!("../../../deploy/nginx.conf"),
            &[("listen 443", format!("listen {}", self.address)), ("listen [::]:443", "#".into())],
        );
        let server = server.replace("/var/log/nginx/", "");
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let main = "daemon off; master_process off; pid pid; error_log stderr info; events {}";
        let config = format!("{main} http {{ access_log access.log; {temporary} {server} }}");
        self.start(Command::new("nginx").args(["-e", "stderr", "-p", ".", "-c", "config"]), &config)
    }

    fn start_haproxy(&self) -> Process {
        let config = self.localize(
            include_str!("../../../deploy/haproxy.cfg"),
            &[
                (":::443 v4v6", self.address.to_string()),
                ("port 9000", format!("port {}", self.gateway.internal_address.port())),
            ],
        );
        // The file's own limit needs more descriptors than a test may have.
        let config = config.replace("maxconn 50000", "maxconn 100");
        self.start(Command::new("haproxy").args(["-db", "-f", "config"]), &config)
    }

    fn localize(&self, config: &str, own: &[(&str, String)]) -> String {
        let common = [
            ("127.0.0.1:8000", self.gateway.address.to_string()),
            ("/etc/doorbell/site.pem", self.certificate.path().display().to_string()),
        ];
        common.iter().chain(own).fold(config.to_owned(), |config, (from, to)| {
            assert_contains(&config, from);
            config.replace(from, to)
        })
    }

    fn start(&self, proxy: &mut Command, config: &str) -> Process {
        fs::write(self.folder.path().join("config"), config).unwrap();
        let proxy = Process::spawn(proxy.current_dir(&self.folder));
        eventually("the proxy listens", || TcpStream::connect(self.address).is_ok());
        proxy
    }

    /// Kills the gateway under one client, and has another get `status`. Returns all that the proxy
    /// logged, which must not hold their token.
    fn logs_of_an_outage(&mut self, mut proxy: Process, status: u16) -> String {
        let (token, tls) = (token::of("ann"), self.certificate.client(&TLS13));
        let mut connected = Raw::connect_from(2, self.address).secured(&tls);
        connected.send(raw::upgrade(&token)).expect_connected();
        self.gateway.process.signal(Signal::KILL);
        self.gateway.process.wait();
        let url = format!("https://{}/notify?token={token}", self.address);
        let late = self.browser(3).get(&url).header("Referer", &url);
        assert_eq!(late.send().unwrap().status(), status);

        proxy.signal(Signal::TERM);
        proxy.wait();
        let files = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().is_some_and(|ending| ending == "log"));
        let files = files.map(|file| fs::read_to_string(file).unwrap());
        let logs: String = files.chain([proxy.stdout(), proxy.stderr()]).collect();
        assert!(!logs.contains(&token), "the token is in:\n{logs}");
        logs
    }

    /// Each client has an address of its own, so none gets in unless the proxy passes that on.
    fn check_transports(&self) {
        let token = token::of("ann");
        let url = |path: &str| format!("https://{}{path}", self.address);

        let tls = self.certificate.client(&TLS13);
        let mut socket = Raw::connect_from(2, self.address).secured(&tls);
        socket.send(raw::upgrade(&token)).expect_connected();
        let again = self.browser(2).get(url("/notify/poll")).header("X-Forwarded-For", "192.0.2.1");
        assert_eq!(again.send().unwrap().status(), 429, "a client cannot choose its address");

        let request = self.browser(3).get(url("/notify")).header("Accept", "text/event-stream");
        // A page on the proxy's own host and port passes only if `Host` is passed on whole.
        let mut events = Events::open(request.header("Origin", url("")).bearer_auth(&token));
        events.expect("/connect");

        let poll = |host, cursor: &str| -> Value {
            let request = self.browser(host).get(url(&format!("/notify/poll?cursor={cursor}")));
            request.bearer_auth(&token).send().unwrap().json().unwrap()
        };
        let first = poll(4, "");
        self.gateway.publish("#ann", 1);
        assert_eq!(socket.expect("pub")["data"], 1);
        assert_eq!(events.expect("/pub/data"), 1);
        assert_eq!(poll(5, first["cursor"].as_str().unwrap())["messages"][0]["pub"]["data"], 1);

        let (sdk, connect) = (self.browser(6), json!({"id": 1, "connect": {"token": token}}));
        let mut stream = Events::open(sdk.post(url("/connection/http_stream")).json(&connect));
        let connected = stream.expect("/connect");
        let data = json!({"id": 2, "unsubscribe": {"channel": "news"}}).to_string();
        let body =
            json!({"node": connected["node"], "session": connected["session"], "data": data});
        assert_eq!(sdk.post(url("/emulation")).json(&body).send().unwrap().status(), 204);
        assert_eq!(stream.expect("/id"), 2);

        self.gateway.api("disconnect", json!({"user": "ann"}));
        assert_eq!(socket.close_code(), Some(3503));
        assert_eq!(events.expect("/disconnect/code"), 3503);
        events.expect_end();
    }

    /// An HTTPS client at 127.0.0.`host`.
    fn browser(&self, host: u8) -> reqwest::blocking::Client {
        let root = reqwest::Certificate::from_pem(self.certificate.pem().as_bytes()).unwrap();
        let builder = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([root]);
        builder.local_address(IpAddr::from([127, 0, 0, host])).timeout(PATIENCE).build().unwrap()
    }
}
