//! What this host has, and how much of it is free.

mod gpus;
mod load;

use std::io;
use std::path::{Path, PathBuf};

use stado_core::Size;
use stado_model::{Capacity, Device};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub use self::gpus::Gpus;
use self::load::Load;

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
        let capacity = Capacity {
            cuda: None,
            is_leaving: false,
            waiting_for: None,
            is_preempted: false,
            has_login: false,
            cpus: 1,
            cpus_busy: 0,
            memory: Size::ZERO,
            memory_available: Size::ZERO,
            disk: Size::ZERO,
            disk_free: Size::ZERO,
            gpus: Vec::new(),
        };
        let mut host = Self { dir, system, load: Load::default(), gpus, capacity };
        host.measure_cpus();
        host.measure_space();
        Ok(host)
    }

    /// Measures the load since the last call, which should be about a second ago.
    pub fn measure_cpus(&mut self) {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        self.capacity.cpus = u32::try_from(cpus).unwrap_or(u32::MAX);
        self.capacity.cpus_busy = self.load.busy_of(self.capacity.cpus);
    }

    /// Measures memory and disk, and takes the latest figures for the GPUs.
    pub fn measure_space(&mut self) {
        self.system.refresh_memory();
        let (mut total, mut available) =
            (self.system.total_memory(), self.system.available_memory());
        let own_limits = self.system.process(own_pid()).and_then(|own| own.cgroup_limits());
        if let Some(limits) = own_limits.or_else(|| self.system.cgroup_limits()) {
            total = total.min(limits.total_memory);
            // The cgroup's own figure for free memory counts the page cache as used.
            available = available.min(total.saturating_sub(limits.rss));
        }
        let capacity = &mut self.capacity;
        (capacity.memory, capacity.memory_available) = (Size::bytes(total), Size::bytes(available));
        (capacity.disk, capacity.disk_free) = disk(&self.dir).unwrap_or_default();
        self.gpus.describe(capacity);
    }
}

pub fn name() -> String {
    let given = std::env::var("STADO_WORKER_NAME").ok().filter(|name| !name.is_empty());
    given.or_else(|| System::host_name().ok()).unwrap_or_else(|| "localhost".to_owned())
}

/// The public keys of the system's SSH server, and of one that was started in `folder`.
pub fn ssh_keys(folder: &Path) -> Vec<String> {
    let files =
        [folder, Path::new("/etc/ssh")].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let is_key = |name: &str| name.starts_with("ssh_host_") && name.ends_with("key.pub");
    let keys = files.filter(|file| file.file_name().to_str().is_some_and(is_key));
    keys.flat_map(|file| std::fs::read_to_string(file.path()))
        .map(|key| key.trim().to_owned())
        .collect()
}

/// The size and free space of the file system that holds `path`.
pub fn disk(path: &Path) -> Option<(Size, Size)> {
    let stats = rustix::fs::statvfs(path).ok()?;
    let size = |blocks: u64| Size::bytes(blocks.saturating_mul(stats.f_frsize));
    Some((size(stats.f_blocks), size(stats.f_bavail)))
}

/// Whether the coordinator should hear of the change before the next heartbeat.
pub fn differs(told: &Capacity, now: &Capacity) -> bool {
    let moved =
        |a: Size, b: Size| a.as_mib().abs_diff(b.as_mib()) > (a.min(b).as_mib() / 50).max(32);
    let gpu_moved =
        |(a, b): (&Device, &Device)| a.index != b.index || moved(a.memory_free, b.memory_free);
    (told.cpus, told.cpus_busy, told.gpus.len()) != (now.cpus, now.cpus_busy, now.gpus.len())
        || told.cuda != now.cuda
        || told.has_login != now.has_login
        || told.waiting_for != now.waiting_for
        || moved(told.memory_available, now.memory_available)
        || moved(told.disk_free, now.disk_free)
        || told.gpus.iter().zip(&now.gpus).any(gpu_moved)
}

fn own_pid() -> sysinfo::Pid {
    sysinfo::Pid::from_u32(std::process::id())
}
