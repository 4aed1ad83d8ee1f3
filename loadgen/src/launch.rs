//! Gateways that the generator starts for itself, on loopback.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use rustix::process::{Pid, Signal, set_parent_process_death_signal};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::plan::{Gateway, Plan, Route};
use crate::protocol::Protocol;
use crate::sign_in::Signer;
use crate::tls::Identity;

/// How to start a gateway. Other `DOORBELL_*` variables pass through to it.
pub struct Launch<'a> {
    pub binary: &'a Path,
    pub plan: &'a Plan,
    pub secret: &'a str,
    /// Present for TLS.
    pub identity: Option<&'a Identity>,
}

/// The gateways are killed when this is dropped, or when this process dies.
pub struct Launched {
    processes: Vec<(Child, Gateway)>,
    /// Their working directory. It is empty, so that no `doorbell.toml` joins them to a real bus.
    directory: TempDir,
}

impl Launched {
    pub fn gateways(&self) -> Vec<Gateway> {
        self.processes.iter().map(|(_, gateway)| gateway.clone()).collect()
    }

    pub fn last_process(&self) -> Option<Pid> {
        Pid::from_raw(self.processes.last()?.0.id()?.try_into().ok()?)
    }
}

impl Launch<'_> {
    /// Returns once all are ready for clients.
    pub async fn start(&self, count: u32) -> Result<Launched> {
        if self.plan.sign_in.signer.as_ref().is_some_and(Signer::has_private_key) {
            let names = ["RSA_PUBLIC_KEY", "ECDSA_PUBLIC_KEY", "JWKS_PUBLIC_ENDPOINT", "ISSUERS"];
            ensure!(
                names.iter().any(|name| std::env::var_os(format!("DOORBELL_CLIENT_TOKEN_{name}")).is_some()),
                "the gateways of --start need the public key, in DOORBELL_CLIENT_TOKEN_RSA_PUBLIC_KEY or DOORBELL_CLIENT_TOKEN_ECDSA_PUBLIC_KEY"
            );
        }
        let mut launched = Launched { processes: Vec::new(), directory: TempDir::new()? };
        let client = self.plan.trust.http_client()?.build()?;
        for _ in 0..count {
            let listening = timeout(START_TIMEOUT, self.listen(launched.directory.path())).await;
            launched.processes.push(listening.context("a gateway did not log its address")??);
        }
        for (_, gateway) in &launched.processes {
            let ready = timeout(START_TIMEOUT, wait_until_ready(&client, gateway)).await;
            ready.context("a gateway did not become ready (check --bus)")??;
        }
        Ok(launched)
    }

    fn command(&self, directory: &Path) -> Result<Command> {
        let Plan { api_key, route, conduct, endpoint, .. } = self.plan;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("gateway").arg(self.binary).current_dir(directory);
        command.envs(api_key.as_ref().map(|key| ("DOORBELL_HTTP_API_KEY", key)));
        command.env("DOORBELL_LOG_LEVEL", "info");
        command.env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", self.secret);
        match route {
            Route::Bus { url, subject } => {
                command.env("DOORBELL_BUS_URL", url.as_str()).env("DOORBELL_BUS_SUBJECT", subject);
            }
            Route::Api { clustered: false, .. } => _ = command.env_remove("DOORBELL_BUS_URL"),
            Route::Api { .. } => {}
        }
        if conduct.protocol == Protocol::SocketIo {
            command.env("DOORBELL_SOCKETIO_ENABLED", "true");
        }
        if let Some(endpoint) = endpoint {
            command.env("DOORBELL_REPORTS_ENDPOINT", format!("http://{}/", endpoint.address));
            command.env("DOORBELL_REPORTS_KEY", format!("whsec_{}", fresh_secret()));
            command.env("DOORBELL_REPORTS_KINDS", "delivered undelivered");
            if std::env::var_os(ACK_TIMEOUT).is_none() {
                command.env(ACK_TIMEOUT, "5s");
            }
        }
        command.env("DOORBELL_HTTP_SERVER_TLS_ENABLED", self.identity.is_some().to_string());
        if let Some(Identity { certificate, key }) = self.identity {
            command.env("DOORBELL_HTTP_SERVER_TLS_CERT_PEM", certificate);
            command.env("DOORBELL_HTTP_SERVER_TLS_KEY_PEM", key);
        }
        // In a group of its own it does not hear Ctrl-C, and so serves until the report is made.
        command.process_group(0).kill_on_drop(true).stdin(Stdio::null()).stderr(Stdio::piped());
        Ok(command)
    }

    async fn listen(&self, directory: &Path) -> Result<(Child, Gateway)> {
        let mut child = self.command(directory)?.spawn()?;

        let mut log = BufReader::new(child.stderr.take().expect("it is piped")).lines();
        let mut last = String::new();
        while let Some(line) = log.next_line().await? {
            let rest = line.split_once("listening address=").map(|(_, rest)| rest);
            if let Some(address) = rest.and_then(|rest| rest.split_whitespace().next()) {
                let secure = if self.identity.is_some() { "s" } else { "" };
                let protocol = self.plan.conduct.protocol;
                let scheme = if protocol == Protocol::Sse { "http" } else { "ws" };
                let url =
                    format!("{scheme}{secure}://{address}{}", protocol.usual_path()).parse()?;
                let api = format!("http{secure}://{address}").parse()?;
                tokio::spawn(async move {
                    while let Ok(Some(line)) = log.next_line().await {
                        if !line.contains(" INFO ") {
                            eprintln!("gateway: {line}");
                        }
                    }
                });
                return Ok((child, Gateway { url, api }));
            }
            last = line;
        }
        bail!("a gateway did not start: {}", last.trim_start_matches("error: "))
    }
}

/// Replaces this process with a gateway that the kernel kills when our parent dies. Asking for
/// that between fork and exec would take unsafe code. Returns only if it fails.
pub fn become_gateway(binary: &Path) -> Error {
    if let Err(error) = set_parent_process_death_signal(Some(Signal::KILL)) {
        return error.into();
    }
    let arguments = ["serve", "--address", "127.0.0.1", "--port", "0"];
    let error = std::process::Command::new(binary).args(arguments).exec();
    Error::new(error).context(format!("cannot run {} (check --gateway-binary)", binary.display()))
}

async fn wait_until_ready(client: &reqwest::Client, gateway: &Gateway) -> Result<()> {
    while !client.get(gateway.endpoint("ready")).send().await?.status().is_success() {
        sleep(READY_POLL).await;
    }
    Ok(())
}

/// It guards only a gateway on loopback that serves nobody else and ends with the run.
pub fn fresh_secret() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(48).collect()
}

const ACK_TIMEOUT: &str = "DOORBELL_CHANNEL_WITHOUT_NAMESPACE_ACK_TIMEOUT";
const START_TIMEOUT: Duration = Duration::from_secs(10);
const READY_POLL: Duration = Duration::from_millis(20);
