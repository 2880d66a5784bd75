//! The options that say what a job needs of a machine, and what it may pay for one.

use std::time::Duration;

use clap::Args;
use stado_core::{CudaVersion, GpuName, Money, Size, parse_duration};
use stado_spec::Placement;

use crate::values;

#[derive(Args, Default)]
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
