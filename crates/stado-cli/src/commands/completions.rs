//! `stado completions`: prints a shell's completion script.

use anyhow::Result;
use clap_complete::Shell;
use serde_json::json;

use crate::context::Context;
use crate::output;

pub fn completions(context: &Context, shell: Shell, root: &clap::Command) -> Result<()> {
    let mut root = visible(root).version(env!("CARGO_PKG_VERSION"));
    // Generate into memory, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "stado", &mut script);
    let script = String::from_utf8_lossy(&script);
    if !context.json {
        return output::print(&script);
    }
    context.report(&json!({"shell": shell.to_string(), "script": script}), String::new)
}

/// Copies the tree without hidden commands and flags, which the generator would otherwise offer.
fn visible(command: &clap::Command) -> clap::Command {
    let name: &'static str = command.get_name().to_owned().leak();
    clap::Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .args(command.get_arguments().filter(|arg| !arg.is_hide_set()))
        .subcommands(command.get_subcommands().filter(|sub| !sub.is_hide_set()).map(visible))
}
