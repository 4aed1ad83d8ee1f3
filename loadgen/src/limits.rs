//! The kernel's limits, and which of them a load would meet. Nothing here changes one.

use anyhow::{Context, Result};
use clap::ValueEnum;
use indicatif::HumanCount;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use crate::plan::Plan;
use crate::summary::Table;

/// What a load asks of one host.
#[derive(Clone, Copy)]
pub struct Demand {
    pub side: Side,
    pub connections: u32,
    pub gateways: u32,
    /// `None` where the generator adds loopback addresses as it needs them.
    pub sources: Option<u32>,
    /// Clients that connect in the same instant.
    pub burst: u32,
    /// In the kernel's buffers, for the average connection.
    pub buffered_bytes: u32,
}

impl Demand {
    pub fn of(plan: &Plan) -> Self {
        let is_local = plan.is_on_loopback();
        let sources = plan.sources.len() as u32;
        // Gateways pace a broadcast, so only the copies for clients that never read pile up.
        let slow_share = f64::from(plan.slow_clients) / f64::from(plan.connections);
        let unread_bytes = plan.broadcasts.count.min(1) * plan.broadcasts.payload_bytes as u32;
        Self {
            side: if is_local { Side::Both } else { Side::Generator },
            connections: plan.connections,
            gateways: plan.gateways.len() as u32,
            sources: (sources > 0 || !is_local).then_some(sources.max(1)),
            burst: plan.storm.clients,
            buffered_bytes: (f64::from(unread_bytes) * slow_share) as u32,
        }
    }
}

#[derive(Clone, Copy, Eq, PartialEq, ValueEnum)]
pub enum Side {
    /// Gateways
    Gateway,
    /// Gateways and a proxy before them, so that each connection has three sockets here
    Proxied,
    /// doorbell-loadgen
    Generator,
    /// Gateways and doorbell-loadgen, over loopback, so that each connection has two sockets here
    Both,
}

/// A limit that is `None` does not apply, or is hidden from this process, as in some containers.
pub struct Limits {
    /// The hard limit, to which a gateway raises its soft one.
    descriptors: Option<u64>,
    nr_open: Option<u64>,
    file_max: Option<u64>,
    epoll_watches: Option<u64>,
    ports: Option<u64>,
    somaxconn: Option<u64>,
    syn_backlog: Option<u64>,
    /// The second of `tcp_mem`'s values, from which the kernel starves sockets.
    tcp_pressure_pages: Option<u64>,
    conntrack: Option<u64>,
}

impl Limits {
    pub fn read() -> Result<Self> {
        let nth = |name, index: usize| anyhow::Ok(sysctl(name)?.get(index).copied());
        let range = sysctl("net.ipv4.ip_local_port_range")?;
        // The table exists once the module is loaded, but fills only if a firewall rule uses it.
        let is_tracking = nth("net.netfilter.nf_conntrack_count", 0)? > Some(0);
        Ok(Self {
            descriptors: getrlimit(Resource::Nofile).maximum,
            nr_open: nth("fs.nr_open", 0)?,
            file_max: nth("fs.file-max", 0)?,
            epoll_watches: nth("fs.epoll.max_user_watches", 0)?,
            ports: range.first_chunk().map(|[low, high]| high - low + 1),
            somaxconn: nth("net.core.somaxconn", 0)?,
            syn_backlog: nth("net.ipv4.tcp_max_syn_backlog", 0)?,
            tcp_pressure_pages: nth("net.ipv4.tcp_mem", 1)?,
            conntrack: nth("net.netfilter.nf_conntrack_max", 0)?.filter(|_| is_tracking),
        })
    }

    /// Every limit that bears on `demand`, the tightest first.
    pub fn check(&self, demand: &Demand) -> Vec<Check> {
        let (connections, gateways) = (u64::from(demand.connections), u64::from(demand.gateways));
        let (sockets, flows) = match demand.side {
            Side::Gateway | Side::Generator => (connections, connections),
            Side::Both => (2 * connections, connections),
            Side::Proxied => (3 * connections, 2 * connections),
        };
        let per_gateway = connections.div_ceil(gateways);
        let setting = |name, current: Option<u64>, needed| {
            let remedy = format!("sysctl -w {name}={}", with_room(needed));
            Some(Check { name, current: current?, needed, remedy })
        };

        let pages = (connections * u64::from(demand.buffered_bytes)).div_ceil(page_size() as u64);
        let mut checks = vec![
            setting("fs.file-max", self.file_max, sockets),
            setting("fs.epoll.max_user_watches", self.epoll_watches, sockets),
            setting("net.netfilter.nf_conntrack_max", self.conntrack, flows),
            self.tcp_pressure_pages.map(|current| {
                let [low, pressure, high] = [3, 4, 6].map(|it| with_room(pages) / 4 * it);
                let remedy = format!("sysctl -w net.ipv4.tcp_mem='{low} {pressure} {high}'");
                Check { name: "net.ipv4.tcp_mem", current, needed: pages, remedy }
            }),
        ];
        if demand.side != Side::Generator {
            let needed = per_gateway + DESCRIPTORS_RESERVED;
            let burst = u64::from(demand.burst).div_ceil(gateways);
            // No process may be given more than `fs.nr_open`, so that must cover what is advised.
            let is_short = self.descriptors.is_some_and(|current| current < needed);
            let advised = if is_short { with_room(needed) } else { needed };
            checks.extend([
                self.descriptors.map(|current| {
                    let enough =
                        connections.div_ceil(current.saturating_sub(DESCRIPTORS_RESERVED).max(1));
                    let remedy = format!(
                        "LimitNOFILE={} in the gateway's unit, or run {enough} gateways",
                        with_room(needed)
                    );
                    Check { name: "descriptors (ulimit -Hn)", current, needed, remedy }
                }),
                setting("fs.nr_open", self.nr_open, advised),
                setting("net.core.somaxconn", self.somaxconn, burst),
                setting("net.ipv4.tcp_max_syn_backlog", self.syn_backlog, burst),
            ]);
        }
        if let Some(sources) = demand.sources.filter(|_| demand.side != Side::Gateway) {
            let what = match demand.side {
                Side::Proxied => "listeners to each gateway, or source addresses to the proxy",
                _ => "--source addresses",
            };
            checks.push(self.ports.map(|current| Check {
                name: "net.ipv4.ip_local_port_range",
                current,
                needed: per_gateway.div_ceil(sources.into()),
                remedy: format!("give {} {what}", with_room(per_gateway).div_ceil(current)),
            }));
        }
        let mut checks: Vec<_> = checks.into_iter().flatten().collect();
        sort_tightest_first(&mut checks);
        checks
    }
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub current: u64,
    pub needed: u64,
    pub remedy: String,
}

impl Check {
    pub fn binds(&self) -> bool {
        self.needed > self.current
    }

    pub fn share_used(&self) -> f64 {
        self.needed as f64 / self.current.max(1) as f64
    }
}

pub fn sort_tightest_first(checks: &mut [Check]) {
    checks.sort_by(|a, b| b.share_used().total_cmp(&a.share_used()));
}

/// The checks, and then what to change.
pub fn table(checks: &[Check]) -> Table {
    let row = |check: &Check| {
        let [current, needed] = [check.current, check.needed].map(|count| match count {
            UNLIMITED.. => "unlimited".into(),
            _ => HumanCount(count).to_string(),
        });
        vec![check.name.into(), current, needed, format!("{:.0}%", check.share_used() * 100.0)]
    };
    let remedies: Vec<_> =
        checks.iter().filter(|it| it.binds()).map(|it| it.remedy.clone()).collect();
    let lead =
        if remedies.is_empty() { "None of these needs raising." } else { "Raise these first:" };
    let notes = [lead.into()].into_iter().chain(remedies).collect();
    Table {
        notes,
        ..Table::of_figures("Limits", &["", "now", "needed", "used"], checks.iter().map(row))
    }
}

/// A setting's numbers, or none if this kernel does not show it.
fn sysctl(name: &str) -> Result<Vec<u64>> {
    let text = std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    let numbers: Result<_, _> =
        text.unwrap_or_default().split_whitespace().map(str::parse).collect();
    numbers.with_context(|| format!("cannot read {name}"))
}

/// A quarter more, for clients that return before their old connections have timed out.
fn with_room(needed: u64) -> u64 {
    (needed + needed / 4).next_multiple_of(1000)
}

/// Unless told otherwise, one client in this many is taken to connect in the same instant.
pub const CONNECTIONS_PER_BURST: u32 = 100;
/// Unless told otherwise, every fourth socket is taken to hold a page of unsent data.
pub const BUFFERED_BYTES: u32 = 1024;
/// For a gateway's listeners, pollers, broker and API callers.
const DESCRIPTORS_RESERVED: u64 = 100;
/// systemd sets `fs.file-max` to the largest value there is.
const UNLIMITED: u64 = i64::MAX as u64;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_that_bind_are_named_tightest_first() {
        let limits = Limits {
            descriptors: Some(20_000),
            nr_open: Some(1 << 20),
            file_max: None,
            epoll_watches: Some(300_000),
            ports: Some(28_232),
            somaxconn: Some(4096),
            syn_backlog: Some(4096),
            tcp_pressure_pages: Some(400_000),
            conntrack: Some(65_536),
        };
        let binding = |side, gateways, sources| {
            let demand = Demand {
                side,
                connections: 200_000,
                gateways,
                sources,
                burst: 0,
                buffered_bytes: 0,
            };
            let checks = limits.check(&demand).into_iter().filter(Check::binds);
            checks.map(|check| check.remedy).collect::<Vec<_>>()
        };
        let conntrack = "sysctl -w net.netfilter.nf_conntrack_max=250000";
        let descriptors = "LimitNOFILE=251000 in the gateway's unit, or run 11 gateways";
        assert_eq!(binding(Side::Gateway, 1, Some(1)), [descriptors, conntrack]);
        assert_eq!(binding(Side::Generator, 1, Some(1)), ["give 9 --source addresses", conntrack]);
        assert_eq!(binding(Side::Generator, 1, Some(9)), [conntrack]);
        let watches = "sysctl -w fs.epoll.max_user_watches=500000";
        assert_eq!(binding(Side::Both, 11, None), [conntrack, watches]);

        let (connections, gateways, sources) = (1_000_000, 1, None);
        let million = Demand {
            side: Side::Gateway,
            connections,
            gateways,
            sources,
            burst: 0,
            buffered_bytes: 0,
        };
        let checks = limits.check(&million);
        assert!(checks[0].remedy.starts_with("LimitNOFILE=1251000"));
        assert!(
            checks.iter().any(|it| it.name == "fs.nr_open" && it.binds() && it.needed == 1_251_000)
        );
    }
}
