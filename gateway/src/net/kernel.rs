//! The kernel's TCP memory, for the host and for this process's control group.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The files stay open, so that they can be read when descriptors have run out.
#[derive(Debug)]
pub struct TcpMemory {
    sockstat: Option<File>,
    tcp_mem: Option<File>,
    /// The use and the limit, for each control group above us that has one.
    groups: Vec<Group>,
}

#[derive(Debug)]
struct Group {
    usage: File,
    /// For version 2, where the usage includes a page cache that would be given up.
    stat: Option<File>,
    limit: u64,
}

impl TcpMemory {
    pub fn open() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::open_under(Path::new("/proc"), Path::new("/sys/fs/cgroup"), &membership)
    }

    fn open_under(proc: &Path, cgroups: &Path, membership: &str) -> Self {
        let mut groups = Vec::new();
        for line in membership.lines() {
            let (root, path, open): (_, _, fn(&Path) -> _) =
                match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                    [_, "", path] => (cgroups.to_owned(), path, Group::version_2),
                    [_, "memory", path] => (cgroups.join("memory"), path, Group::version_1),
                    _ => continue,
                };
            let relative = Path::new(path.trim_start_matches('/'));
            groups.extend(relative.ancestors().filter_map(|group| open(&root.join(group))));
        }
        let open = |name| File::open(proc.join(name)).ok();
        Self { sockstat: open("net/sockstat"), tcp_mem: open("sys/net/ipv4/tcp_mem"), groups }
    }

    pub fn sockets(&self) -> Option<u64> {
        self.sockstat_field("alloc")
    }

    pub fn used_bytes(&self) -> Option<u64> {
        Some(self.sockstat_field("mem")? * procfs::page_size())
    }

    /// The use at which the kernel starts to shrink every socket's buffers.
    ///
    /// The setting holds for the whole host, but a container's network namespace hides it. There
    /// this is the kernel's default, a sixteenth of memory (`tcp_init_mem` in `net/ipv4/tcp.c`).
    pub fn pressure_bytes(&self) -> u64 {
        let setting = self.tcp_mem.as_ref().and_then(read);
        let pages = setting.and_then(|text| text.split_whitespace().nth(1)?.parse::<u64>().ok());
        pages.map_or_else(|| host_memory_bytes() / 16, |pages| pages * procfs::page_size())
    }

    /// The host's budget: `configured`, or else three quarters of the way to pressure.
    pub fn budget_bytes(&self, configured: u64) -> u64 {
        if configured > 0 { configured } else { self.pressure_bytes() / 4 * 3 }
    }

    /// What is left under the tightest limit that can be read.
    pub fn headroom_bytes(&self, configured: u64) -> u64 {
        let host = self.used_bytes().map(|used| self.budget_bytes(configured).saturating_sub(used));
        self.groups.iter().filter_map(Group::headroom_bytes).chain(host).min().unwrap_or(u64::MAX)
    }

    fn sockstat_field(&self, name: &str) -> Option<u64> {
        let text = read(self.sockstat.as_ref()?)?;
        value_after(text.lines().find(|line| line.starts_with("TCP:"))?, name)
    }
}

impl Group {
    /// Sockets are charged to the same limit as all other memory.
    fn version_2(folder: &Path) -> Option<Self> {
        let stat = File::open(folder.join("memory.stat")).ok();
        Self::open(folder, "memory.current", "memory.max").map(|group| Self { stat, ..group })
    }

    fn version_1(folder: &Path) -> Option<Self> {
        Self::open(folder, "memory.kmem.tcp.usage_in_bytes", "memory.kmem.tcp.limit_in_bytes")
    }

    fn open(folder: &Path, usage: &str, limit: &str) -> Option<Self> {
        let limit = fs::read_to_string(folder.join(limit)).ok()?.trim().parse().ok()?;
        let usage = File::open(folder.join(usage)).ok().filter(|_| limit < UNLIMITED)?;
        Some(Self { usage, stat: None, limit })
    }

    fn headroom_bytes(&self) -> Option<u64> {
        let usage: u64 = read(&self.usage)?.trim().parse().ok()?;
        let cache = self.stat.as_ref().and_then(|stat| value_after(&read(stat)?, "file"));
        Some((self.limit / 10 * 9).saturating_sub(usage.saturating_sub(cache.unwrap_or(0))))
    }
}

/// Not from `/proc/meminfo`, where some containers show their own limit.
fn host_memory_bytes() -> u64 {
    let host = rustix::system::sysinfo();
    host.totalram as u64 * u64::from(host.mem_unit)
}

fn read(file: &File) -> Option<String> {
    let mut buffer = [0; 1024];
    let length = file.read_at(&mut buffer, 0).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

fn value_after(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

/// Version 1 writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_the_host_and_the_groups_above_us_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let headroom = |membership, configured| {
            TcpMemory::open_under(root.path(), root.path(), membership).headroom_bytes(configured)
        };
        let page = procfs::page_size();
        write(
            "net/sockstat",
            "sockets: used 8\nTCP: inuse 1 alloc 5 mem 100\nUDP: inuse 0 mem 7\n",
        );
        write("sys/net/ipv4/tcp_mem", "300\t400\t600\n");
        assert_eq!(
            (headroom("", 0), headroom("", 150 * page), headroom("", 1)),
            (200 * page, 50 * page, 0)
        );

        write("slice/unit/memory.max", "max\n");
        write("slice/memory.max", "10000\n");
        write("slice/memory.current", "8000\n");
        write("slice/memory.stat", "anon 4000\nfile 3000\n");
        assert_eq!(headroom("0::/slice/unit", 0), 4000);

        write("memory/memory.kmem.tcp.limit_in_bytes", "1000\n");
        write("memory/memory.kmem.tcp.usage_in_bytes", "100\n");
        assert_eq!(headroom("4:memory:/\n0::/slice/unit", 0), 800);
    }
}
