//! What the gateways say of themselves on `/metrics`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use serde::Serialize;
use url::Url;

use crate::plan::{Gateway, Plan, resolve};

/// Reads all of a plan's gateways at once.
pub struct Scraper {
    client: reqwest::Client,
    targets: Vec<Target>,
}

struct Target {
    url: Url,
    /// Equal for gateways that share a kernel. `None` is the generator's own host.
    host: Option<IpAddr>,
}

impl Scraper {
    pub fn new(plan: &Plan, client: reqwest::Client) -> Result<Self> {
        let target = |gateway: &Gateway| {
            let host = resolve(&gateway.api)?.ip();
            Ok(Target {
                url: gateway.endpoint("metrics"),
                host: (!host.is_loopback()).then_some(host),
            })
        };
        Ok(Self { client, targets: plan.gateways.iter().map(target).collect::<Result<_>>()? })
    }

    /// Whether every gateway runs on the generator's host.
    pub fn is_local(&self) -> bool {
        self.targets.iter().all(|target| target.host.is_none())
    }

    /// Fails unless every gateway answers, since a sum over some would pass for a drop in use.
    pub async fn sample(&self, timeout: Duration) -> Result<Sample> {
        let fetch = async |target: &Target| {
            let response = self.client.get(target.url.clone()).timeout(timeout).send().await?;
            response.error_for_status()?.text().await
        };
        let answers = join_all(self.targets.iter().map(fetch)).await;
        let pages = answers.into_iter().collect::<Result<Vec<_>, _>>()?;
        let by_host: HashMap<_, _> = self.targets.iter().map(|it| it.host).zip(&pages).collect();
        let processes = |name| sum(pages.iter(), name);
        let hosts = |name| sum(by_host.values().copied(), name).map(|value| value as u64);
        Ok(Sample {
            connections: processes("doorbell_connections")? as u64,
            memory_bytes: processes("doorbell_process_resident_memory_bytes")? as u64,
            anonymous_memory_bytes: processes("doorbell_process_anonymous_memory_bytes")? as u64,
            cpu_seconds: processes("doorbell_process_cpu_seconds_total")?,
            tcp_memory_bytes: hosts("doorbell_host_tcp_memory_bytes").ok(),
            tcp_sockets: hosts("doorbell_host_tcp_sockets").ok(),
            slab_bytes: hosts("doorbell_host_slab_bytes").ok(),
            host_memory_bytes: hosts("doorbell_host_memory_bytes").ok(),
        })
    }
}

/// Sums over the gateways. The kernel's figures count each host once, and take in all that runs
/// there: on loopback, that is both ends of every connection.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Sample {
    pub connections: u64,
    /// Resident, which counts the program's text once for each gateway.
    pub memory_bytes: u64,
    /// The memory that is a gateway's own, and that load moves.
    pub anonymous_memory_bytes: u64,
    pub cpu_seconds: f64,
    pub tcp_memory_bytes: Option<u64>,
    pub tcp_sockets: Option<u64>,
    pub slab_bytes: Option<u64>,
    pub host_memory_bytes: Option<u64>,
}

impl Sample {
    /// The hosts' TCP sockets, and their kernels' objects and TCP buffers in bytes.
    pub fn kernel(&self) -> Option<(f64, f64)> {
        Some((self.tcp_sockets? as f64, (self.slab_bytes? + self.tcp_memory_bytes?) as f64))
    }

    /// What the kernel has spent on the gateways' end of each of `connections` since `empty`.
    ///
    /// The growth is shared among all new sockets, so a client's end on the same host is left out.
    /// Both ends are TCP sockets in an epoll, and so are made of the same kernel objects.
    pub fn kernel_bytes_per_connection(&self, empty: &Self, connections: u64) -> Option<f64> {
        let ((sockets, bytes), (sockets_before, bytes_before)) = (self.kernel()?, empty.kernel()?);
        let added = (sockets - sockets_before).max(connections as f64);
        (connections > 0).then(|| (bytes - bytes_before).max(0.0) / added)
    }
}

fn sum<'a>(pages: impl Iterator<Item = &'a String>, name: &str) -> Result<f64> {
    let value = |page: &String| {
        let rest = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
        rest.split_whitespace().next()?.parse::<f64>().ok()
    };
    pages.map(value).sum::<Option<f64>>().with_context(|| format!("/metrics has no {name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_is_matched_by_its_whole_name_and_must_be_on_every_page() {
        let pages = ["# HELP open 9\nopen_max 7\nopen 2\n".to_owned(), "open 1.5e1\n".to_owned()];
        assert_eq!(sum(pages.iter(), "open").unwrap(), 17.0);
        assert!(sum(pages.iter(), "open_max").is_err());
    }

    #[test]
    fn a_connection_is_charged_one_socket_wherever_its_client_is() {
        let host = |sockets: u64| Sample {
            tcp_sockets: Some(30 + sockets),
            slab_bytes: Some(90_000_000 + 3900 * sockets),
            tcp_memory_bytes: Some(100 * sockets),
            ..Sample::default()
        };
        for ends in [1, 2] {
            assert_eq!(host(500 * ends).kernel_bytes_per_connection(&host(0), 500), Some(4000.0));
        }
    }
}
