//! Gives the agent a login's environment, which a service lacks. Images put CUDA and conda on
//! `PATH` from `/etc/environment`, `/etc/profile.d` and the account's own files.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use stado_model::Enrolment;

use super::HostKind;
use crate::environment::{Environment, parse_listing};

/// A shell profile can wait for input, or start `tmux`.
const SHELL_TIMEOUT_SECONDS: &str = "8";
/// Separates what a profile prints from the list of variables.
const MARKER: &str = "STADO_LOGIN_ENVIRONMENT";
const IDENTITY_VARIABLES: [&str; 5] = ["HOME", "LOGNAME", "MAIL", "SHELL", "USER"];
/// Variables that describe the service, session or shell that started the agent. A name that ends
/// in `_` is a prefix.
const NOT_FOR_JOBS: [&str; 20] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LISTEN_FDNAMES",
    "LISTEN_FDS",
    "LISTEN_PID",
    "MANAGERPID",
    "MEMORY_PRESSURE_",
    "NOTIFY_SOCKET",
    "OLDPWD",
    "PROMPT_COMMAND",
    "PS1",
    "SHLVL",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SYSTEMD_EXEC_PID",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_",
];

/// A line of `/etc/passwd`. The C library's lookup would load the machine's own modules.
struct Account<'a> {
    name: &'a str,
    uid: u32,
    gid: u32,
    home: &'a str,
    shell: &'a str,
}

/// Sets the agent's own variables, so that the GPU probe sees the same ones as jobs.
pub fn apply_environment(kind: Option<HostKind>, agent_dir: &Path) {
    let before: Environment = std::env::vars_os().collect();
    let after = environment(kind, agent_dir);
    // SAFETY: the agent has its process to itself, and has started no other thread yet.
    #[allow(unsafe_code)]
    unsafe {
        for name in before.keys().filter(|name| !after.contains_key(*name)) {
            std::env::remove_var(name);
        }
        for (name, value) in after.iter().filter(|(name, value)| before.get(*name) != Some(value)) {
            std::env::set_var(name, value);
        }
    }
}

fn environment(kind: Option<HostKind>, agent_dir: &Path) -> Environment {
    let mut variables: Environment = std::env::vars_os().collect();
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let accounts: Vec<_> = passwd.lines().filter_map(Account::parse).collect();
    let uid = rustix::process::geteuid().as_raw();
    for (name, value) in accounts.iter().filter(|it| it.uid == uid).flat_map(Account::identity) {
        variables.entry(name.into()).or_insert_with(|| value.into());
    }
    let Some(kind) = kind else { return variables };
    for file in ["/etc/environment", "/etc/default/locale"] {
        let text = fs::read_to_string(file).unwrap_or_default();
        let mut assigned: Environment = text.lines().filter_map(parse_assignment).collect();
        // A container's image and an SSH session have already set these variables.
        assigned.retain(|name, _| {
            kind == HostKind::Machine || name == "PATH" || !variables.contains_key(name)
        });
        merge(&mut variables, assigned, kind);
    }
    let own = login_environment(None, &variables, kind, agent_dir);
    merge(&mut variables, own, kind);
    let name = std::env::var(Enrolment::ACCOUNT_VARIABLE).unwrap_or_default();
    if let Some(account) = accounts.iter().find(|it| it.name == name && it.uid != uid) {
        let login = login_environment(Some(account), &variables, kind, agent_dir);
        merge(&mut variables, login, kind);
    }
    variables.retain(|name, _| {
        let name = name.to_string_lossy();
        !NOT_FOR_JOBS.iter().any(|it| name == *it || it.ends_with('_') && name.starts_with(it))
    });
    variables
}

/// The variables of a login shell. The result is empty if no shell manages to list them.
fn login_environment(
    account: Option<&Account>,
    base: &Environment,
    kind: HostKind,
    agent_dir: &Path,
) -> Environment {
    let mut base = base.clone();
    let identity = account.into_iter().flat_map(Account::identity);
    base.extend(identity.map(|(name, value)| (name.into(), value.into())));
    // `conda init` writes to the part of `.bashrc` that only an interactive shell reads.
    let interactive = base.get(OsStr::new("SHELL")).filter(|_| kind != HostKind::Container);
    let shells = interactive.map(|shell| (shell.as_os_str(), "-lic")).into_iter();
    for (shell, flags) in shells.chain(["bash", "sh"].map(|shell| (OsStr::new(shell), "-lc"))) {
        let mut command = Command::new("timeout");
        command.args(["-s", "KILL", SHELL_TIMEOUT_SECONDS]).arg(shell);
        command.args([flags, &format!("printf '\\0{MARKER}=\\0'; /usr/bin/env -0")]);
        command.env_clear().envs(&base).current_dir("/");
        if let Some(account) = account {
            command.uid(account.uid).gid(account.gid);
        }
        let printed = output_of(command, agent_dir).unwrap_or_default();
        let marker = format!("\0{MARKER}=\0");
        if let Some(at) = printed.windows(marker.len()).position(|part| part == marker.as_bytes()) {
            return parse_listing(&printed[at..]);
        }
        tracing::warn!("`{} {flags}` did not list a login's environment", shell.display());
    }
    Environment::new()
}

/// Uses a file, since a process that a profile leaves running would keep a pipe open.
fn output_of(mut command: Command, agent_dir: &Path) -> io::Result<Vec<u8>> {
    let mut file = tempfile::tempfile_in(agent_dir)?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(Stdio::null()).status()?;
    let mut printed = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut printed)?;
    Ok(printed)
}

fn merge(variables: &mut Environment, more: Environment, kind: HostKind) {
    for (name, value) in more {
        let is_ours = name.as_encoded_bytes().starts_with(b"STADO_");
        if is_ours || name.is_empty() || IDENTITY_VARIABLES.iter().any(|it| name == *it) {
            continue;
        }
        let value = match variables.get(&name) {
            Some(earlier) if name == "PATH" => merge_paths(earlier, &value, kind),
            _ => value,
        };
        variables.insert(name, value);
    }
}

/// Debian's `/etc/profile` resets `PATH`. In a container, the entries that it drops are the image's
/// own choice, and stay in front.
fn merge_paths(earlier: &OsStr, later: &OsStr, kind: HostKind) -> OsString {
    let kept: Vec<PathBuf> = std::env::split_paths(later).collect();
    let dropped = std::env::split_paths(earlier).filter(|entry| !kept.contains(entry)).collect();
    let entries = if kind == HostKind::Container { [dropped, kept] } else { [kept, dropped] };
    std::env::join_paths(entries.concat()).unwrap_or_else(|_| later.to_owned())
}

/// Parses a line as `pam_env` does, with no expansion.
fn parse_assignment(line: &str) -> Option<(OsString, OsString)> {
    let line = line.trim();
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_name && !value.contains('\0'))
        .then(|| (name.into(), value.trim_matches(['"', '\'']).into()))
}

impl<'a> Account<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [name, _, uid, gid, _, home, shell] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let shell = if shell.is_empty() { "/bin/sh" } else { shell };
        Some(Self { name, uid: uid.parse().ok()?, gid: gid.parse().ok()?, home, shell })
    }

    fn identity(&self) -> [(&'a str, &'a str); 4] {
        [("HOME", self.home), ("LOGNAME", self.name), ("SHELL", self.shell), ("USER", self.name)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_that_resets_the_path_loses_no_entry() {
        let merged = |kind| merge_paths("/conda:/bin".as_ref(), "/cuda:/bin".as_ref(), kind);
        assert_eq!(merged(HostKind::Container), "/conda:/cuda:/bin");
        assert_eq!(merged(HostKind::Machine), "/cuda:/bin:/conda");
    }

    #[test]
    fn the_environment_file_is_read_as_a_login_reads_it() {
        let text = "# A=comment\nPATH=\"/a:/b\"\r\n export B='x y'\nC=$HOME=1\nnot a line\n";
        let read: Vec<_> = text.lines().filter_map(parse_assignment).collect();
        let expected = [("PATH", "/a:/b"), ("B", "x y"), ("C", "$HOME=1")];
        assert_eq!(read, expected.map(|(name, value)| (name.into(), value.into())));
    }
}
