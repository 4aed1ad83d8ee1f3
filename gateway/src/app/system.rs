//! What the kernel knows of this process and its host, read at each scrape.
//!
//! A scrape runs on the thread that serves the API, so no reading may grow with the connections.
//! These let a load generator on another machine see what a connection costs.

use std::fmt;

use procfs::process::Process;
use procfs::{Current, Meminfo};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::net::TcpMemory;

#[derive(Debug)]
pub struct System(pub TcpMemory);

impl Collector for System {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let cpu = ConstCounter::new(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        let help = "CPU time used by this process, in user and kernel mode.";
        cpu.encode(encoder.encode_descriptor(
            "process_cpu_seconds",
            help,
            None,
            cpu.metric_type(),
        )?)?;

        let status = Process::myself().and_then(|process| process.status()).ok();
        let (resident, anonymous) =
            status.map_or((None, None), |status| (status.vmrss, status.rssanon));
        let memory = Meminfo::current().ok();
        let tcp = &self.0;
        let cores = std::thread::available_parallelism().ok();
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory.", resident.map(|kib| kib * 1024)),
            (
                "process_anonymous_memory_bytes",
                "Resident memory that is not a file's.",
                anonymous.map(|kib| kib * 1024),
            ),
            ("process_max_fds", "The descriptor limit.", getrlimit(Resource::Nofile).current),
            (
                "host_cores",
                "Cores that this process may use.",
                cores.map(|count| count.get() as u64),
            ),
            ("host_memory_bytes", "The host's memory.", memory.as_ref().map(|info| info.mem_total)),
            (
                "host_slab_bytes",
                "Kernel objects, sockets among them.",
                memory.map(|info| info.slab),
            ),
            ("host_tcp_sockets", "TCP sockets on the host.", tcp.sockets()),
            ("host_tcp_memory_bytes", "The host's TCP buffers.", tcp.used_bytes()),
            (
                "host_tcp_memory_pressure_bytes",
                "The size of TCP buffers at which the kernel starts to starve sockets.",
                Some(tcp.pressure_bytes()),
            ),
        ] {
            // A figure that cannot be read is left out, as when descriptors have run out.
            let Some(gauge) = value.map(ConstGauge::new) else { continue };
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}
