//! The user data of a machine that boots with cloud-init.
//!
//! It is always a YAML mapping, never a bare script: some vendors parse the field, or put a header
//! of their own before it.

use crate::gpu_cloud::LaunchRequest;
use crate::{Descriptor, Result};

const SCRIPT_PATH: &str = "/root/stado-startup.sh";

/// A `#cloud-config` document that installs a request's SSH key and runs its script once, as root.
/// It has no `Debug`, since the script may contain a secret.
pub struct CloudConfig<'a> {
    request: &'a LaunchRequest,
    logs_in_as_root: bool,
    /// The path and text of each additional program.
    programs: Vec<(&'a str, String)>,
}

impl<'a> CloudConfig<'a> {
    /// Creates the document for a machine whose image's default account is `ssh_user`.
    pub fn new(request: &'a LaunchRequest, ssh_user: &str) -> Self {
        Self { request, logs_in_as_root: ssh_user == "root", programs: Vec::new() }
    }

    /// Also writes a program that only root can read and run, before the script starts.
    #[must_use]
    pub fn with_program(mut self, path: &'a str, text: String) -> Self {
        self.programs.push((path, text));
        self
    }

    /// The document, in ASCII, or `None` if there is nothing to do.
    pub fn text(&self) -> Option<String> {
        let script = self.request.script.as_deref().map(|script| (SCRIPT_PATH, script));
        let programs = self.programs.iter().map(|(path, text)| (*path, text.as_str()));
        let files: Vec<_> = script.into_iter().chain(programs).collect();

        let mut lines = Vec::new();
        if !files.is_empty() {
            lines.push("write_files:".to_owned());
        }
        for (path, content) in files {
            lines.push(format!("  - path: {}", quoted(path)));
            lines.push(r#"    permissions: "0700""#.to_owned());
            lines.push(format!("    content: {}", quoted(content)));
        }
        if script.is_some() {
            lines.push(format!("runcmd:\n  - {}", quoted(SCRIPT_PATH)));
        }
        if let Some(key) = &self.request.ssh_public_key {
            lines.push(format!("ssh_authorized_keys:\n  - {}", quoted(key.trim())));
            if self.logs_in_as_root {
                // Otherwise cloud-init gives root the key with a forced command and no forwarding.
                lines.push("disable_root: false".to_owned());
            }
        }
        (!lines.is_empty()).then(|| format!("#cloud-config\n{}\n", lines.join("\n")))
    }

    /// Like [`text`](Self::text), but fails if the document is longer than `bytes`.
    pub fn text_within(&self, vendor: &Descriptor, bytes: usize) -> Result<Option<String>> {
        let text = self.text();
        if text.as_ref().is_some_and(|text| text.len() > bytes) {
            let problem = format!(
                "the startup script makes the user data over {bytes} bytes; have it download the \
                 rest"
            );
            return Err(vendor.unsupported(problem));
        }
        Ok(text)
    }
}

/// A double-quoted YAML scalar on one line, which is the one style that can hold any text.
fn quoted(text: &str) -> String {
    let mut scalar = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => scalar.extend(['\\', character]),
            '\n' => scalar.push_str(r"\n"),
            ' '..='~' => scalar.push(character),
            ..='\u{ffff}' => scalar.push_str(&format!(r"\u{:04x}", u32::from(character))),
            _ => scalar.push_str(&format!(r"\U{:08x}", u32::from(character))),
        }
    }
    scalar.push('"');
    scalar
}
