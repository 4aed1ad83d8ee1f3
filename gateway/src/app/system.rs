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
        let name = "process_cpu_seconds";
        cpu.encode(encoder.encode_descriptor(name, help, None, cpu.metric_type())?)?;

        // A figure that cannot be read is left out, as when descriptors have run out.
        let mut gauge = |name, help, value: Option<u64>| match value.map(ConstGauge::new) {
            Some(it) => it.encode(encoder.encode_descriptor(name, help, None, it.metric_type())?),
            None => Ok(()),
        };
        let status = Process::myself().and_then(|process| process.status()).ok();
        let kib = status.map_or([None; 2], |status| [status.vmrss, status.rssanon]);
        let [resident, anonymous] = kib.map(|kib| Some(kib? * 1024));
        let (memory, tcp) = (Meminfo::current().ok(), &self.0);
        let cores = std::thread::available_parallelism().ok().map(|count| count.get() as u64);
        gauge("process_resident_memory_bytes", "Resident memory.", resident)?;
        gauge(
            "process_anonymous_memory_bytes",
            "Resident memory that is not a file's.",
            anonymous,
        )?;
        gauge("process_max_fds", "The descriptor limit.", getrlimit(Resource::Nofile).current)?;
        gauge("host_cores", "Cores that this process may use.", cores)?;
        gauge("host_memory_bytes", "The host's memory.", memory.as_ref().map(|it| it.mem_total))?;
        gauge("host_slab_bytes", "Kernel objects, sockets among them.", memory.map(|it| it.slab))?;
        gauge("host_tcp_sockets", "TCP sockets on the host.", tcp.sockets())?;
        gauge("host_tcp_memory_bytes", "The host's TCP buffers.", tcp.used_bytes())?;
        let help = "The size of TCP buffers at which the kernel starts to starve sockets.";
        gauge("host_tcp_memory_pressure_bytes", help, Some(tcp.pressure_bytes()))
    }
}
