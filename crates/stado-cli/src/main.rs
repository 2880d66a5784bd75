//! The `stado` binary: it parses the command line, wires the providers and prints.

mod cli;
mod commands;
mod context;
mod daemon;
mod failure;
mod input;
mod jobs;
mod logging;
mod output;
mod progress;
mod signals;
mod submission;
mod terminal;
mod wiring;

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Parser;

use crate::cli::Cli;
use crate::context::Context;
use crate::output::Output;

fn main() -> ExitCode {
    if cfg!(target_feature = "crt-static") {
        stado_agent::use_builtin_resolver();
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return failure::report_usage(error, std::env::args_os()),
    };
    let output = Output { json: cli.json };
    run(cli, output).unwrap_or_else(|error| failure::report(&error, output))
}

fn run(cli: Cli, output: Output) -> Result<ExitCode> {
    // One thread: most commands are over in less time than a pool of workers takes to start.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let result = runtime.block_on(cli.command.run(&Context::new(output)));
    // A question that was never answered still has a thread reading the terminal.
    runtime.shutdown_background();
    result
}
