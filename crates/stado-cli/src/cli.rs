//! The command tree. A command is a variant here and a file under `commands/`.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::commands::{config, credentials, reference};
use crate::context::Context;

/// Run GPU jobs on whichever vendor has a machine
#[derive(Parser)]
#[command(name = "stado", version)]
pub struct Cli {
    /// Print one JSON document on standard output, also for an error
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show, change and check the profile's settings
    #[command(subcommand)]
    Config(config::Command),
    /// Store vendors' credentials
    #[command(subcommand)]
    Credentials(credentials::Command),
    /// Print a reference page in Markdown
    #[command(hide = true)]
    Reference(reference::Command),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Config(command) => command.run(context)?,
            Self::Credentials(command) => command.run(context)?,
            Self::Reference(command) => command.run(context)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
