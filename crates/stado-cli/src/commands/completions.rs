//! `stado completions`: prints a shell's completion script.

use anyhow::Result;
use clap::Args;
use clap_complete::Shell;
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Args)]
pub struct Command {
    /// bash, elvish, fish, powershell or zsh
    #[arg(ignore_case = true, hide_possible_values = true)]
    shell: Shell,
}

impl Command {
    pub fn run(self, context: &Context, root: &clap::Command) -> Result<()> {
        let mut root = visible(root).version(env!("CARGO_PKG_VERSION"));
        // Generate into memory, because the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, "stado", &mut script);
        let script = String::from_utf8_lossy(&script);
        if context.json {
            return context
                .report(&json!({"shell": self.shell.to_string(), "script": script}), String::new);
        }
        output::print(&script)
    }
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
