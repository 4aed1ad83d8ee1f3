//! What gateways use, as measured and as a linear function of their load.

use serde::Serialize;

use crate::metrics::Sample;
use crate::report::Report;

/// One run, as measured.
#[derive(Serialize)]
pub struct Step {
    pub load: Load,
    pub passed: bool,
    /// The events that were published in each second for which `footprint` has the CPU.
    pub achieved_rate: f64,
    pub p99_ms: f64,
    /// What the gateways spent while the clients connected.
    pub connect_cpu_seconds: f64,
    pub footprint: Footprint,
    /// The gateways' metrics at the end of the step.
    pub server: Sample,
}

#[derive(Clone, Copy, Serialize)]
pub struct Load {
    pub connections: u32,
    /// Personal events a second.
    pub rate: u32,
    pub gateways: u32,
}

/// What the gateways use together.
#[derive(Clone, Copy, Serialize)]
pub struct Footprint {
    pub process_bytes: f64,
    /// For the gateways' end of each connection.
    pub kernel_bytes: f64,
    pub total_bytes: f64,
    pub cores: f64,
}

impl Footprint {
    /// At the end of a run, on hosts that were as `empty` says before any connection.
    pub fn measured(report: &Report, empty: &Sample) -> Option<Self> {
        let (after, cost) = (report.server.after?, report.phases.events?);
        let open = report.connections.open;
        let kernel_bytes = after.kernel_bytes_per_connection(empty, open)? * open as f64;
        let cores = cost.server_cpu_seconds? / cost.seconds;
        Some(Self::new(after.anonymous_memory_bytes as f64, kernel_bytes, cores))
    }

    pub(super) fn new(process_bytes: f64, kernel_bytes: f64, cores: f64) -> Self {
        Self { process_bytes, kernel_bytes, total_bytes: process_bytes + kernel_bytes, cores }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Model {
    pub process_bytes_per_gateway: f64,
    pub process_bytes_per_connection: f64,
    pub kernel_bytes_per_connection: f64,
    /// Microseconds of CPU in each second, for heartbeats and all else that an idle gateway does.
    pub cpu_us_per_connection_second: f64,
    pub cpu_us_per_event: f64,
    /// From accepting a client to greeting it, with its TLS handshake if it has one.
    pub cpu_us_per_connect: f64,
}

impl Model {
    /// Also returns the highest step that passed.
    pub fn fit(steps: &[Step]) -> Option<(Self, &Step)> {
        let passed = steps.iter().filter(|step| step.passed);
        let (idle, loaded): (Vec<_>, Vec<_>) = passed.partition(|step| step.load.rate == 0);
        let (idle, top) = (idle.first()?, *loaded.last()?);

        // Slopes between steps leave out what is set up once, and the kernel's half-empty slabs.
        let process =
            loaded.iter().map(|it| (it.load.connections.into(), it.footprint.process_bytes));
        let per_connection = slope(&process.collect::<Vec<_>>())?;
        let kernel: Vec<_> = loaded.iter().map(|it| it.server.kernel()).collect::<Option<_>>()?;
        let connections = f64::from(top.load.connections);
        let fixed = top.footprint.process_bytes - per_connection * connections;
        // Events get cheaper as more share a wake-up, so the highest rate is the best guide.
        let event_cores = (top.footprint.cores - idle.footprint.cores).max(0.0);
        let model = Self {
            process_bytes_per_gateway: fixed / f64::from(top.load.gateways),
            process_bytes_per_connection: per_connection,
            kernel_bytes_per_connection: slope(&kernel)?,
            cpu_us_per_connection_second: idle.footprint.cores * 1e6 / connections,
            cpu_us_per_event: event_cores * 1e6 / top.achieved_rate,
            cpu_us_per_connect: top.connect_cpu_seconds * 1e6 / connections,
        };
        Some((model, top))
    }

    pub fn predict(&self, load: Load) -> Footprint {
        let [connections, rate, gateways] =
            [load.connections, load.rate, load.gateways].map(f64::from);
        Footprint::new(
            self.process_bytes_per_gateway * gateways
                + self.process_bytes_per_connection * connections,
            self.kernel_bytes_per_connection * connections,
            (self.cpu_us_per_connection_second * connections + self.cpu_us_per_event * rate) / 1e6,
        )
    }
}

/// By least squares, and never below zero. There is none unless the points differ in `x`.
fn slope(points: &[(f64, f64)]) -> Option<f64> {
    let mean = points.iter().map(|(x, _)| x).sum::<f64>() / points.len() as f64;
    let spread: f64 = points.iter().map(|(x, _)| (x - mean).powi(2)).sum();
    let together: f64 = points.iter().map(|(x, y)| (x - mean) * y).sum();
    (spread > 0.0).then(|| (together / spread).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_costs_are_recovered_whether_or_not_the_clients_share_the_host() {
        for ends in [1, 2] {
            let steps = [(1000, 100), (2000, 200), (3000, 300), (2000, 0)];
            let steps = steps.map(|(connections, rate)| step(connections, rate, ends));
            let (model, top) = Model::fit(&steps).unwrap();
            assert_eq!(top.load.connections, 2000);
            assert_eq!(model.cpu_us_per_connect.round(), 30.0);
            let answer = model.predict(Load { connections: 1_000_000, rate: 10_000, gateways: 5 });
            assert_eq!((answer.process_bytes.round(), answer.kernel_bytes.round()), (150e6, 4e9));
            assert!((answer.cores - 0.7).abs() < 1e-9);
        }
    }

    #[test]
    fn the_cost_of_an_event_goes_by_the_rate_that_was_reached() {
        let mut steps = [(1000, 100), (2000, 200), (2000, 0)].map(|it| step(it.0, it.1, 1));
        steps[1].load.rate = 800;
        assert_eq!(Model::fit(&steps).unwrap().0.cpu_us_per_event.round(), 20.0);
    }

    #[test]
    fn one_loaded_step_is_no_fit() {
        assert!(Model::fit(&[step(1000, 100, 1), step(1000, 0, 1)]).is_none());
    }

    /// Two gateways that thrash above 2,000 connections.
    fn step(connections: u32, rate: u32, ends: u64) -> Step {
        let (passed, sockets) = (connections <= 2000, 30 + u64::from(connections) * ends);
        let cores = f64::from(connections) * 0.5e-6 + f64::from(rate) * 20e-6;
        let process_bytes = if passed { 20e6 + 100.0 * f64::from(connections) } else { 1e9 };
        let server = Sample {
            connections: connections.into(),
            memory_bytes: process_bytes as u64,
            anonymous_memory_bytes: process_bytes as u64,
            cpu_seconds: 0.0,
            tcp_memory_bytes: Some(4096),
            tcp_sockets: Some(sockets),
            slab_bytes: Some(90_000_000 + 4000 * sockets),
            host_memory_bytes: None,
        };
        let load = Load { connections, rate, gateways: 2 };
        Step {
            load,
            passed,
            achieved_rate: rate.into(),
            p99_ms: 1.0,
            connect_cpu_seconds: f64::from(connections) * 30e-6,
            footprint: Footprint::new(process_bytes, 0.0, cores),
            server,
        }
    }
}
