//! Bind mounts that only one command and its children see.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Whether this process may make them. Most containers, and users other than root, may not.
pub fn can_bind() -> bool {
    // The namespace ends with the thread.
    let probe = std::thread::spawn(|| enter(&[(c"/".into(), c"/".into())]));
    probe.join().is_ok_and(|entered| entered.is_ok())
}

/// Makes `command` see the first path of each pair at the second.
pub fn bind<'a>(
    command: &mut Command,
    pairs: impl Iterator<Item = (&'a Path, &'a Path)>,
) -> io::Result<()> {
    let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let pairs = pairs.map(|(from, to)| Ok((text(from)?, text(to)?)));
    let pairs = pairs.collect::<io::Result<Vec<_>>>()?;
    if !pairs.is_empty() {
        // SAFETY: between fork and exec this only makes system calls, and neither allocates nor locks.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || enter(&pairs));
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn enter(pairs: &[(CString, CString)]) -> io::Result<()> {
    use rustix::mount::{MountPropagationFlags, mount_bind_recursive, mount_change};
    use rustix::thread::{UnshareFlags, unshare_unsafe};

    // SAFETY: the table of file descriptors stays shared.
    #[allow(unsafe_code)]
    unsafe {
        unshare_unsafe(UnshareFlags::NEWNS)?;
    }
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    for (from, to) in pairs {
        mount_bind_recursive(from.as_c_str(), to.as_c_str())?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &[(CString, CString)]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
