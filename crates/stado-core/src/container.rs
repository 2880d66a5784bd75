//! The startup script for a container vendor's machine.
//!
//! It gives the container an SSH server that accepts the request's key and nothing else, and then
//! runs the request's script. An image that has the tools is used as it is, a Debian or Ubuntu one
//! installs them, and any other fails immediately and reports why in its log.

use std::collections::BTreeMap;
use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzEncoder;

use crate::gpu_cloud::LaunchRequest;
use crate::settings::{SettingError, non_blank};
use crate::{CudaVersion, Descriptor, Result};

const FAILURE_PREFIX: &str = "stado-boot-failed: ";
const DEFAULT_REGISTRY: &str = "docker.io";
const MAX_PACKED_VARIABLES: usize = 50;
const MAX_PACKED_VALUE_BYTES: usize = 1000;
/// Removes the variables of a [`PackedScript`], so that child processes cannot read its secret.
const UNSET_PACKED_VARIABLES: &str =
    "for n in 0 1 2 3 4; do for m in 0 1 2 3 4 5 6 7 8 9; do unset STADO_BOOT_$n$m; done; done";

/// How the container's SSH server is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// On port 22, which the vendor maps to a public one.
    Tcp,
    /// Behind a WebSocket-to-TCP bridge on this port, over IPv6 and IPv4.
    WebSocket(u16),
}

/// A script for any POSIX shell, to be the container's main process. It is safe to run again, does
/// not exit by itself, and contains any secret in the request's script.
pub fn script(request: &LaunchRequest, entrance: Entrance) -> String {
    let quote = |text: &Option<String>| {
        format!("'{}'", text.as_deref().unwrap_or_default().replace('\'', r"'\''"))
    };
    let bridge_port = match entrance {
        Entrance::Tcp => String::new(),
        Entrance::WebSocket(port) => port.to_string(),
    };
    let key = quote(&request.ssh_public_key);
    let script = quote(&request.script);
    let lines = include_str!("container.sh").lines().map(str::trim_start);
    let body: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    format!("key={key}\nbridge_port={bridge_port}\nscript={script}\n{}\n", body.join("\n"))
}

/// The [`script`] for a vendor that accepts only a short command. The script is compressed into
/// environment variables, and the command unpacks it.
#[non_exhaustive]
pub struct PackedScript {
    /// One line for `sh -c`, under 1,000 characters.
    pub command: String,
    /// The container's variables: 50 at most, each up to 1,000 characters of base64.
    pub variables: BTreeMap<String, String>,
}

impl PackedScript {
    /// Packs the script. Fails if it is too long.
    pub fn new(vendor: &Descriptor, request: &LaunchRequest, entrance: Entrance) -> Result<Self> {
        let text = format!("{UNSET_PACKED_VARIABLES}\n{}", script(request, entrance));
        let mut compressed = Vec::new();
        GzEncoder::new(text.as_bytes(), Compression::best())
            .read_to_end(&mut compressed)
            .map_err(|cause| vendor.unexpected(cause))?;
        let parts = compressed.chunks(MAX_PACKED_VALUE_BYTES / 4 * 3);
        if parts.len() > MAX_PACKED_VARIABLES {
            let problem = "the startup script is over 37 KB when packed; have it download the rest";
            return Err(vendor.unsupported(problem));
        }
        let variables: BTreeMap<_, _> = parts
            .enumerate()
            .map(|(n, part)| (format!("STADO_BOOT_{n:02}"), BASE64_STANDARD.encode(part)))
            .collect();
        let joined: String = variables.keys().map(|name| format!("${name}")).collect();
        let command = format!(
            "boot=$(printf %s \"{joined}\" | base64 -d | gzip -d) || {{ echo '{FAILURE_PREFIX}\
             the image lacks base64 or gzip; add them, or use a Debian or Ubuntu image'; \
             sleep 120; exit 1; }}; eval \"$boot\""
        );
        Ok(Self { command, variables })
    }
}

/// The reason why the [`script`] failed, if the container's `log` shows one.
#[doc(hidden)]
pub fn failure_in(log: &str) -> Option<&str> {
    log.lines().rev().find_map(|line| line.trim().strip_prefix(FAILURE_PREFIX))
}

/// The host that `image` is pulled from, by Docker's rule: `ghcr.io/team/app` names one, and
/// `team/app` does not.
#[doc(hidden)]
pub fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        _ => DEFAULT_REGISTRY,
    }
}

/// Trims `vendor`'s image setting, which must be a single name or blank.
#[doc(hidden)]
pub fn image_setting(vendor: &Descriptor, value: &str) -> Result<String, SettingError> {
    let name = value.trim();
    if name.contains(char::is_whitespace) {
        let key = format!("{}.image", vendor.id);
        return Err(SettingError::value(&key, name, "write one name, such as ubuntu:22.04"));
    }
    Ok(name.to_owned())
}

/// Like [`image_setting`], but fails if the setting is blank.
#[doc(hidden)]
pub fn required_image(vendor: &Descriptor, value: &str) -> Result<String> {
    let image = image_setting(vendor, value).map_err(|error| error.into_error(vendor))?;
    vendor.required("image", &image)
}

/// Parses the optional CUDA version setting `key`, which must have the form `12.8`.
#[doc(hidden)]
pub fn cuda_setting(
    key: &'static str,
    value: Option<String>,
) -> Result<Option<CudaVersion>, SettingError> {
    let Some(text) = non_blank(value) else { return Ok(None) };
    match text.parse::<CudaVersion>() {
        Ok(version) if version.to_string() == text => Ok(Some(version)),
        _ => Err(SettingError::value(key, text, "write it as 12.8")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_first_part_that_looks_like_a_host_is_a_registry() {
        let images = ["ubuntu:22.04", "team/app:1.0", "ghcr.io/team/app", "host:5000/app"];
        assert_eq!(images.map(registry_of), ["docker.io", "docker.io", "ghcr.io", "host:5000"]);
    }

    #[test]
    fn a_log_that_quotes_the_script_is_not_a_failure() {
        assert_eq!(failure_in(include_str!("container.sh")), None);
        assert_eq!(failure_in("pulled\r\nstado-boot-failed: no sshd\r\n"), Some("no sshd"));
    }
}
