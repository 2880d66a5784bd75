//! The options of `run` and `submit`. Each is a flag, and a key of the job file.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use stado_core::{Size, parse_duration};

use crate::resources::ResourceOptions;
use crate::sweep::SweepOptions;
use crate::values::{self, Input};

// The options that only `run` takes. A doc comment here would replace the command's help.
#[derive(Args, Default)]
pub struct RunOptions {
    /// Where the results go, in place of stado-results/<batch>; not sent with the working folder
    #[arg(long, short, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Release the machines at once, and return when that is confirmed
    #[arg(long)]
    pub rm: bool,
}

#[derive(Args, Default)]
pub struct JobOptions {
    /// Take options from this TOML file, under the flags' names; flags given here win
    #[arg(long, short, value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub resources: ResourceOptions,
    /// The folder to copy and run in, without what .stadoignore names and git ignores; . unless given
    #[arg(long, value_name = "DIR")]
    pub workdir: Option<PathBuf>,
    /// Run in an empty folder
    #[arg(long, conflicts_with = "workdir")]
    pub no_workdir: bool,
    /// The most that the working folder may hold, in place of 1 GB
    #[arg(long, value_name = "SIZE", value_parser = values::workdir_limit)]
    pub max_workdir: Option<Size>,
    /// A file or folder of any size, which the job reads as $STADO_INPUT_DIR/NAME; repeat for more
    #[arg(long, value_name = "NAME=PATH", value_parser = values::input)]
    pub input: Vec<Input>,
    /// A shell line to run once on each machine, in the working folder, before the first job
    #[arg(long, value_name = "LINE")]
    pub setup: Option<String>,
    /// The program that runs shell lines, in place of bash
    #[arg(long, value_name = "PROGRAM")]
    pub shell: Option<String>,
    /// A folder of the working folder to save as the job runs, and to restore for its next attempt
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<String>,
    /// Do not return the files that match this .gitignore pattern; repeat for more
    #[arg(long, value_name = "PATTERN")]
    pub discard: Vec<String>,
    /// Set a variable, to this shell's value if none is given; repeat for more
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// Set the variables of this .env file; repeat for more
    #[arg(long, value_name = "FILE")]
    pub env_file: Vec<PathBuf>,
    /// Set a variable to a secret that is masked in the log: this shell's NAME, or a stored field
    #[arg(long, value_name = "NAME[=ROLE#FIELD]")]
    pub secret: Vec<String>,
    /// Cancel the queued jobs once none has been running for this long; `run` and `wait` then exit 69
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub queue_timeout: Option<Duration>,
    /// Stop a job that has printed nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub stall_timeout: Option<Duration>,
    /// Keep a failed job's folders and machine for `stado ssh` this long, up to 24h; it is billed
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub keep_on_failure: Option<Duration>,
    #[command(flatten)]
    pub sweep: SweepOptions,
    /// Show what would be rented, at what price and why; nothing is sent, queued or rented
    #[arg(long)]
    pub dry_run: bool,
    /// One argument is a shell line; several are a program and its arguments
    #[arg(last = true, required_unless_present_any = ["file", "batch"], value_name = "COMMAND")]
    pub command: Vec<String>,
}
