//! Facts about the machine that come straight from the operating system.

pub mod namespace;
pub mod process;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use stado_core::Size;

#[derive(Default)]
pub struct DiskSpace {
    pub total: Size,
    pub free: Size,
}

/// Measures the file system that contains `path`.
pub fn disk_space(path: &Path) -> Option<DiskSpace> {
    let stats = rustix::fs::statvfs(path).ok()?;
    let size = |blocks: u64| Size::bytes(blocks.saturating_mul(stats.f_frsize));
    Some(DiskSpace { total: size(stats.f_blocks), free: size(stats.f_bavail) })
}

/// Identifies the current boot, which the start times of processes count from.
pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        if cfg!(not(target_os = "linux")) {
            return sysinfo::System::boot_time().unwrap_or_default().to_string();
        }
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}

/// Keeps name lookups away from the machine's NSS modules, which crash a glibc of another version,
/// whether that is linked in or was sent along. It must be called before the first lookup.
pub fn use_builtin_resolver() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: both are static C strings, and no lookup has begun on any thread.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
