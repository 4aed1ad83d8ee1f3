//! What one node must carry, given how many there are, how many may fail, and any proxy.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;

use super::model::{Footprint, Load, Model};

#[derive(Clone, Copy, Serialize)]
pub struct Layout {
    /// Hosts, which share the gateways and their load equally.
    pub nodes: u32,
    pub lost_nodes: u32,
    pub proxy: Option<ProxyPlace>,
}

#[derive(Clone, Copy, Eq, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ProxyPlace {
    /// On each node, beside the gateways
    Local,
    /// On other hosts
    Remote,
}

/// One of the nodes that are left.
#[derive(Serialize)]
pub struct Node {
    pub load: Load,
    /// With the sockets of a local proxy.
    pub footprint: Footprint,
    /// The clients that it takes over, and the CPU time that their connecting costs it once.
    pub reconnects: u32,
    pub reconnect_cpu_seconds: f64,
}

/// All proxies together. Their own buffers and CPU are not known.
#[derive(Serialize)]
pub struct Proxy {
    pub sockets: u64,
    pub kernel_bytes: f64,
    /// Pairs of a proxy's address and a listener, for each gateway that is left.
    pub address_pairs: u32,
}

impl Layout {
    pub fn check(&self, target: Load) -> Result<()> {
        ensure!(self.lost_nodes < self.nodes, "--lose-nodes must be below --target-nodes");
        ensure!(
            target.gateways.is_multiple_of(self.nodes),
            "--target-gateways must be a multiple of --target-nodes"
        );
        Ok(())
    }

    pub fn node(&self, model: &Model, target: Load) -> Node {
        let load = self.share(target);
        let Footprint { process_bytes, kernel_bytes, cores, .. } = model.predict(load);
        let sockets = if self.proxy == Some(ProxyPlace::Local) { 1 + PROXY_SOCKETS } else { 1 };
        let reconnects = load.connections - target.connections.div_ceil(self.nodes);
        Node {
            load,
            footprint: Footprint::new(process_bytes, kernel_bytes * f64::from(sockets), cores),
            reconnects,
            reconnect_cpu_seconds: f64::from(reconnects) * model.cpu_us_per_connect / 1e6,
        }
    }

    pub fn proxy(&self, model: &Model, target: Load) -> Option<Proxy> {
        let sockets = u64::from(target.connections) * u64::from(PROXY_SOCKETS);
        let load = self.share(target);
        self.proxy.map(|_| Proxy {
            sockets,
            kernel_bytes: sockets as f64 * model.kernel_bytes_per_connection,
            address_pairs: load.connections.div_ceil(load.gateways).div_ceil(PORTS_PER_PAIR),
        })
    }

    fn share(&self, target: Load) -> Load {
        let left = self.nodes - self.lost_nodes;
        Load {
            connections: target.connections.div_ceil(left),
            rate: target.rate.div_ceil(left),
            gateways: target.gateways / self.nodes,
        }
    }
}

/// One towards the client and one towards the gateway.
const PROXY_SOCKETS: u32 = 2;
/// With the proxy's `ip_local_port_range` at its widest.
const PORTS_PER_PAIR: u32 = 64_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_that_are_left_share_everything() {
        let layout = Layout { nodes: 4, lost_nodes: 1, proxy: None };
        let node = layout.node(&MODEL, TARGET);
        assert_eq!((node.load.connections, node.load.rate, node.load.gateways), (400_000, 1000, 2));
        assert_eq!((node.footprint.process_bytes, node.footprint.kernel_bytes), (50e6, 1.6e9));
        assert_eq!((node.reconnects, node.reconnect_cpu_seconds), (100_000, 20.0));
        assert!(layout.proxy(&MODEL, TARGET).is_none());
    }

    #[test]
    fn a_node_pays_for_the_sockets_of_a_local_proxy_alone() {
        for (place, kernel_bytes) in [(ProxyPlace::Local, 4.8e9), (ProxyPlace::Remote, 1.6e9)] {
            let layout = Layout { nodes: 4, lost_nodes: 1, proxy: Some(place) };
            assert_eq!(layout.node(&MODEL, TARGET).footprint.kernel_bytes, kernel_bytes);
            let Proxy { sockets, kernel_bytes, address_pairs } =
                layout.proxy(&MODEL, TARGET).unwrap();
            assert_eq!((sockets, kernel_bytes, address_pairs), (2_400_000, 9.6e9, 4));
        }
    }

    const TARGET: Load = Load { connections: 1_200_000, rate: 3000, gateways: 8 };
    const MODEL: Model = Model {
        process_bytes_per_gateway: 5e6,
        process_bytes_per_connection: 100.0,
        kernel_bytes_per_connection: 4000.0,
        cpu_us_per_connection_second: 1.0,
        cpu_us_per_event: 20.0,
        cpu_us_per_connect: 200.0,
    };
}
