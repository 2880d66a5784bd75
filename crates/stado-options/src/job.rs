//! The options of `run` and `submit`. Each is a flag, and a key of the job file.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use stado_core::{CudaVersion, GpuName, Money, Size, parse_duration};
use stado_spec::{
    Axis, BatchLimits, IndexRange, Placement, ReferenceKind, RemoteUrl, StageReference,
};

use crate::data::{self, After, Input, Mount, Origin};
use crate::values;

// The options that only `run` takes. A doc comment here would replace the command's help.
#[derive(Args, Clone, Default)]
pub struct RunOptions {
    /// Where the results go, in place of stado-results/<batch>; not sent with the working folder
    #[arg(long, short, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Release the machines immediately, and return when that is confirmed
    #[arg(long)]
    pub rm: bool,
}

#[derive(Args, Clone, Default)]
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
    /// The maximum size of the working folder, in place of 1 GB
    #[arg(long, value_name = "SIZE", value_parser = values::workdir_limit)]
    pub max_workdir: Option<Size>,
    /// Data of any size, which the job reads as $STADO_INPUT_DIR/NAME: a path, volume:NAME,
    /// results:ID, or an s3, gs, az, hf or https URL; can be repeated
    #[arg(long, value_name = "NAME=SOURCE", value_parser = data::input)]
    pub input: Vec<Input>,
    /// The same sources, at a path in the working folder, under '~/' or from /; what the job writes
    /// to a volume or a bucket goes back to it; can be repeated
    #[arg(long, value_name = "PATH=SOURCE", value_parser = data::mount)]
    pub mount: Vec<Mount>,
    /// Also copy the results to this folder of a bucket, as plain files
    #[arg(long, value_name = "URL", value_parser = data::bucket)]
    pub output_to: Option<RemoteUrl>,
    /// Start once this batch or job has succeeded, or be cancelled if it does not; can be repeated
    #[arg(long, value_name = "ID", value_parser = data::after)]
    pub after: Vec<After>,
    /// Start once this batch or job has ended, in any way; can be repeated
    #[arg(long, value_name = "ID", value_parser = data::after)]
    pub after_any: Vec<After>,
    /// A shell line to run once on each machine, in the working folder, before the first job
    #[arg(long, value_name = "LINE")]
    pub setup: Option<String>,
    /// The program that runs shell lines, in place of bash
    #[arg(long, value_name = "PROGRAM")]
    pub shell: Option<String>,
    /// A folder of the working folder to save as the job runs, and to restore for its next attempt
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<String>,
    /// Do not return the files that match this .gitignore pattern; can be repeated
    #[arg(long, value_name = "PATTERN")]
    pub discard: Vec<String>,
    /// Set a variable, to this shell's value if none is given; can be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// Set the variables of this .env file; can be repeated
    #[arg(long, value_name = "FILE")]
    pub env_file: Vec<PathBuf>,
    /// Set a variable to a secret that is masked in the log: this shell's NAME, or a stored field
    #[arg(long, value_name = "NAME[=ROLE#FIELD]")]
    pub secret: Vec<String>,
    #[command(flatten)]
    pub timeouts: TimeoutOptions,
    #[command(flatten)]
    pub sweep: SweepOptions,
    /// Show what would be rented, at what price and why; nothing is sent, queued or rented
    #[arg(long)]
    pub dry_run: bool,
    /// One argument is a shell line; several are a program and its arguments
    #[arg(last = true, required_unless_present_any = ["file", "batch"], value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(Args, Clone, Default)]
pub struct TimeoutOptions {
    /// Cancel the queued jobs once none has been running for this long; `run` and `wait` then exit 69
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub queue_timeout: Option<Duration>,
    /// Stop a job that has printed nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub stall_timeout: Option<Duration>,
    /// Keep a failed job's folders and machine for `stado ssh` this long, up to 24h; it is billed
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub keep_on_failure: Option<Duration>,
}

#[derive(Args, Clone, Default)]
pub struct ResourceOptions {
    /// The GPU model, and how many on one machine, such as a10, h100-sxm:8, or a10,a100 for
    /// either
    #[arg(long, value_name = "NAME[:COUNT]", value_parser = values::gpu)]
    pub gpu: Option<(GpuName, u32)>,
    /// The memory of each GPU, such as 24 or 24GB
    #[arg(long, value_name = "SIZE")]
    pub vram: Option<Size>,
    /// The CUDA version that the GPU's driver must support, such as 12.4
    #[arg(long, value_name = "VERSION")]
    pub min_cuda: Option<CudaVersion>,
    /// Processor cores; 1 unless given
    #[arg(long, value_name = "N", value_parser = values::cpus)]
    pub cpus: Option<u32>,
    /// Main memory
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// Free disk
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Size>,
    /// Use this provider and no other
    #[arg(long)]
    pub provider: Option<String>,
    /// The container image, in place of the vendor's; this limits the job to container vendors
    #[arg(long)]
    pub image: Option<String>,
    /// Rent only preemptible machines
    #[arg(long)]
    pub spot: bool,
    /// The most that a whole machine may cost an hour, in dollars
    #[arg(long, value_name = "DOLLARS")]
    pub max_price: Option<Money>,
    /// How the machine is chosen, in place of scheduler.placement
    #[arg(long, value_name = "ladder|cheapest")]
    pub placement: Option<Placement>,
    /// Stop a job after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args, Clone, Default)]
pub struct SweepOptions {
    /// One job for each index, which it reads from $STADO_INDEX
    #[arg(long, value_name = "FIRST-LAST")]
    pub array: Option<IndexRange>,
    /// One job for each value, which it reads from $NAME; repeat for every combination. Write \,
    /// for a comma in a value
    #[arg(long, value_name = "NAME=A,B")]
    pub grid: Vec<Axis>,
    /// One job for each line of this file, or of standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub batch: Option<PathBuf>,
    /// The most that all of these jobs may cost together, in dollars
    #[arg(long, value_name = "DOLLARS", value_parser = values::budget)]
    pub budget: Option<Money>,
    /// A batch with a higher one is served first; 0 unless given
    #[arg(long, value_name = "N", value_parser = values::priority)]
    #[arg(allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Run at most this many jobs concurrently
    #[arg(long, value_name = "N", value_parser = values::job_count)]
    pub parallel: Option<u32>,
    /// Cancel the queued jobs once this many have failed
    #[arg(long, value_name = "N", value_parser = values::job_count)]
    pub max_failures: Option<u32>,
    /// Run a job that fails up to this many more times
    #[arg(long, value_name = "N", value_parser = values::retries)]
    pub retries: Option<u32>,
}

impl JobOptions {
    /// The stages that the options name.
    pub fn stage_references(&self) -> Vec<StageReference> {
        let mut references = Vec::new();
        let waits =
            [(&self.after, ReferenceKind::After), (&self.after_any, ReferenceKind::AfterAny)];
        for (awaited, kind) in waits {
            for after in awaited {
                if let After::Stage(stage) = after {
                    references.push(StageReference { stage: stage.clone(), kind: kind.clone() });
                }
            }
        }
        let inputs =
            self.input.iter().map(|it| (&it.origin, ReferenceKind::Input(it.name.clone())));
        let mounts =
            self.mount.iter().map(|it| (&it.origin, ReferenceKind::Mount(it.path.clone())));
        for (origin, kind) in inputs.chain(mounts) {
            if let Origin::Stage(stage) = origin {
                references.push(StageReference { stage: stage.clone(), kind });
            }
        }
        references
    }
}

impl SweepOptions {
    pub fn limits(&self) -> BatchLimits {
        let Self { budget, priority, parallel, max_failures, .. } = *self;
        BatchLimits { budget, priority: priority.unwrap_or(0), parallel, max_failures }
    }
}
