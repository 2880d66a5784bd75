//! The script by which `stado ssh` gets into a job's folder and environment.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::PoisonError;
use std::time::Duration;

use stado_protocol::link::EXEC_SCRIPT;

use super::Job;
use super::command::Launch;
use super::environment::holds_any;
use super::shell::quote_bytes;

/// Nobody logs in to a job that is over sooner.
const DELAY: Duration = Duration::from_millis(100);

impl Job {
    pub(super) async fn offer_entrance(&self, launch: &Launch<'_>) -> Infallible {
        tokio::time::sleep(DELAY).await;
        self.write_entrance(launch);
        std::future::pending().await
    }

    /// The job goes on without it.
    pub(super) fn write_entrance(&self, launch: &Launch) {
        let path = self.files.root().join(EXEC_SCRIPT);
        let write = || -> io::Result<File> {
            let draft = path.with_extension("new");
            let mut file = create(&draft)?;
            file.write_all(&self.entrance(launch))?;
            fs::rename(draft, &path).map(|()| file)
        };
        match write() {
            Ok(file) => *self.entrance.lock().unwrap_or_else(PoisonError::into_inner) = Some(file),
            Err(error) => tracing::warn!("cannot write {}: {error}", path.display()),
        }
    }

    /// It runs its arguments, or with none a shell. The job's secrets are left out.
    fn entrance(&self, launch: &Launch) -> Vec<u8> {
        let mut script = [
            b"cd ",
            &quote_bytes(launch.workdir.as_os_str().as_encoded_bytes())[..],
            b" || exit\n[ $# != 0 ] || set -- \"${SHELL:-/bin/sh}\"\n",
            b"exec env -i ${TERM:+\"TERM=$TERM\"}",
        ]
        .concat();
        let secrets = &self.secrets.0;
        let is_secret = |name: &OsStr, value| {
            secrets.keys().any(|secret| name == secret.as_str())
                || holds_any(value, secrets.values())
        };
        for (name, value) in launch.environment {
            if name != "TERM" && !is_secret(name, value) {
                let variable = [name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat();
                script.push(b' ');
                script.extend(quote_bytes(&variable));
            }
        }
        script.extend(b" \"$@\"\n");
        script
    }
}

/// The script holds the `--env` values, so it stays in memory and `path` only links to it.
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
