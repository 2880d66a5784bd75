//! Measures this host's CPUs, memory and disk.

mod load;

use std::io;
use std::path::{Path, PathBuf};

use stado_core::Size;
use stado_model::{Capacity, Device};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use self::load::Load;
use crate::gpu::Gpus;
use crate::os;
use crate::util::dir_entries;

pub struct Host {
    dir: PathBuf,
    system: System,
    load: Load,
    pub gpus: Gpus,
    pub capacity: Capacity,
}

impl Host {
    pub fn new(dir: PathBuf, gpus: Gpus) -> io::Result<Self> {
        let mut system = System::new().map_err(|error| io::Error::other(error.to_string()))?;
        let own = ProcessesToUpdate::Some(&[own_pid()]);
        system.refresh_processes_specifics(own, false, ProcessRefreshKind::nothing());
        let capacity = Capacity::default();
        let mut host = Self { dir, system, load: Load::default(), gpus, capacity };
        host.measure_cpus();
        host.measure_memory_and_disk();
        Ok(host)
    }

    /// Measures the load since the last call, which should be about a second ago.
    pub fn measure_cpus(&mut self) {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        self.capacity.cpus = u32::try_from(cpus).unwrap_or(u32::MAX);
        self.capacity.cpus_busy = self.load.measure_busy(self.capacity.cpus);
    }

    /// Measures memory and disk, and takes the latest reading of the GPUs.
    pub fn measure_memory_and_disk(&mut self) {
        self.system.refresh_memory();
        let mut total = self.system.total_memory();
        let mut available = self.system.available_memory();
        let own_limits = self.system.process(own_pid()).and_then(|own| own.cgroup_limits());
        if let Some(limits) = own_limits.or_else(|| self.system.cgroup_limits()) {
            total = total.min(limits.total_memory);
            // The cgroup's own figure for free memory counts the page cache as used.
            available = available.min(total.saturating_sub(limits.rss));
        }
        let capacity = &mut self.capacity;
        capacity.memory = Size::bytes(total);
        capacity.memory_available = Size::bytes(available);
        let disk = os::disk_space(&self.dir).unwrap_or_default();
        capacity.disk = disk.total;
        capacity.disk_free = disk.free;
        self.gpus.fill_capacity(capacity);
    }
}

pub fn name() -> String {
    let given = std::env::var("STADO_WORKER_NAME").ok().filter(|name| !name.is_empty());
    given.or_else(|| System::host_name().ok()).unwrap_or_else(|| "localhost".to_owned())
}

/// The public keys of the system's SSH server, and of one that was started in `folder`.
pub fn ssh_keys(folder: &Path) -> Vec<String> {
    let files = [folder, Path::new("/etc/ssh")].into_iter().flat_map(dir_entries);
    let is_key = |name: &str| name.starts_with("ssh_host_") && name.ends_with("key.pub");
    let keys = files.filter(|file| file.file_name().to_str().is_some_and(is_key));
    let keys = keys.flat_map(|file| std::fs::read_to_string(file.path()));
    keys.map(|key| key.trim().to_owned()).collect()
}

/// Whether the change is large enough to report before the next heartbeat.
pub fn has_changed(reported: &Capacity, now: &Capacity) -> bool {
    let size_changed =
        |a: Size, b: Size| a.as_mib().abs_diff(b.as_mib()) > (a.min(b).as_mib() / 50).max(32);
    let gpu_changed = |(a, b): (&Device, &Device)| {
        a.index != b.index || size_changed(a.memory_free, b.memory_free)
    };
    (reported.cpus, reported.cpus_busy, reported.gpus.len())
        != (now.cpus, now.cpus_busy, now.gpus.len())
        || reported.cuda != now.cuda
        || reported.has_login != now.has_login
        || reported.waiting_for != now.waiting_for
        || size_changed(reported.memory_available, now.memory_available)
        || size_changed(reported.disk_free, now.disk_free)
        || reported.gpus.iter().zip(&now.gpus).any(gpu_changed)
}

fn own_pid() -> sysinfo::Pid {
    sysinfo::Pid::from_u32(std::process::id())
}
