//! The script by which `stado ssh` enters a job's folder and environment.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use stado_protocol::link::EXEC_SCRIPT;

use super::Job;
use crate::environment::contains_any;
use crate::runtime::Launch;
use crate::util::{lock, warn_if_unwritten};

/// A shorter job gets no script, since nobody could log in to it in time.
pub const EXEC_SCRIPT_DELAY: Duration = Duration::from_millis(100);

impl Job {
    /// The job's secrets are left out. If the write fails, the job continues without a script.
    pub(super) fn write_exec_script(&self, launch: &Launch) {
        let secrets = &self.order.secrets.0;
        let mut environment = launch.environment.clone();
        environment.retain(|name, value| {
            !secrets.keys().any(|secret| name == secret.as_str())
                && !contains_any(value, secrets.values())
        });
        let path = self.files.root.join(EXEC_SCRIPT);
        let script = write(&path, &self.runtime.exec_script(launch.workdir, &environment));
        warn_if_unwritten(&path, script.map(|script| *lock(&self.exec_script) = Some(script)));
    }
}

/// The script exists for as long as the returned file is open.
fn write(path: &Path, text: &[u8]) -> io::Result<File> {
    let draft = path.with_extension("new");
    let mut file = create(&draft)?;
    file.write_all(text)?;
    fs::rename(draft, path).map(|()| file)
}

/// The script contains the `--env` values, so it stays in memory and `path` is only a symlink.
#[cfg(target_os = "linux")]
fn create(path: &Path) -> io::Result<File> {
    use std::os::fd::AsRawFd;

    let file = rustix::fs::memfd_create(EXEC_SCRIPT, rustix::fs::MemfdFlags::CLOEXEC)?;
    let handle = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    std::os::unix::fs::symlink(handle, path).map(|()| file.into())
}

#[cfg(not(target_os = "linux"))]
fn create(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;

    File::options().create(true).write(true).truncate(true).mode(0o600).open(path)
}
