use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use crate::cli::Cli;
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub struct Command {
    /// bash, elvish, fish, powershell or zsh
    #[arg(ignore_case = true, hide_possible_values = true)]
    shell: Shell,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut root = visible(&Cli::command()).version(env!("CARGO_PKG_VERSION"));
        // Into memory, since the generator panics if its reader has gone.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, "stado", &mut script);
        let script = String::from_utf8_lossy(&script);
        if context.output.json {
            let document = json!({"shell": self.shell.to_string(), "script": script});
            return context.output.report(&document, String::new);
        }
        output::print(&script)
    }
}

/// The generator would offer hidden commands and flags too, and clap cannot take one out of a tree.
fn visible(command: &clap::Command) -> clap::Command {
    let name: &'static str = command.get_name().to_owned().leak();
    clap::Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_subcommand(true)
        .args(command.get_arguments().filter(|arg| !arg.is_hide_set()))
        .subcommands(command.get_subcommands().filter(|sub| !sub.is_hide_set()).map(visible))
}
