//! The flags that say what a job needs of a machine, and what it may pay for one.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use stado_core::{CudaVersion, GpuName, GpuNeed, Money, Need, Size, parse_duration};
use stado_model::{JobSpec, Placement};

use crate::context::Context;

#[derive(Args)]
pub struct NeedFlags {
    /// The GPU model, and how many on one machine, such as a10 or h100:8
    #[arg(long, value_name = "NAME[:COUNT]", value_parser = gpu)]
    pub gpu: Option<(GpuName, u32)>,
    /// The memory of each GPU, such as 24 or 24GB
    #[arg(long, value_name = "SIZE")]
    pub vram: Option<Size>,
    /// The CUDA version that the GPU's driver must support, such as 12.4
    #[arg(long, value_name = "VERSION")]
    pub min_cuda: Option<CudaVersion>,
    /// Processor cores; 1 unless given
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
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

impl NeedFlags {
    /// A job that runs `command` with these needs. Refused if no provider could be asked.
    pub fn into_spec(self, context: &Context, command: stado_model::Command) -> Result<JobSpec> {
        let provider = match &self.provider {
            Some(name) if context.is_remote() => Some(context.registry.canonical(name)?),
            Some(name) => Some(context.operator()?.job_provider(name)?),
            None => None,
        };
        if !context.is_remote() {
            context.operator()?.check_any_provider()?;
        }
        Ok(JobSpec {
            need: self.need(),
            provider: provider.map(str::to_owned),
            image: self.image,
            timeout: self.timeout,
            max_price: self.max_price,
            placement: self.placement,
            ..JobSpec::new(command)
        })
    }

    fn need(&self) -> Need {
        let vram = self.vram.unwrap_or_default();
        let mut need = Need::default();
        need.gpu =
            (self.gpu.is_some() || vram > Size::ZERO || self.min_cuda.is_some()).then(|| {
                let (name, count) = self.gpu.clone().unzip();
                let mut gpu = GpuNeed::new(name, vram, count.unwrap_or(1));
                gpu.min_cuda = self.min_cuda;
                gpu
            });
        (need.cpus, need.spot) = (self.cpus.unwrap_or(1), self.spot);
        (need.memory, need.disk) = (self.memory.unwrap_or_default(), self.disk.unwrap_or_default());
        need
    }
}

fn gpu(text: &str) -> Result<(GpuName, u32), String> {
    let (name, count) = text.rsplit_once(':').unwrap_or((text, "1"));
    let count = count.trim().parse().ok().filter(|count| *count > 0);
    let count = count.ok_or("the count must be a whole number from 1, as in h100:8")?;
    Ok((name.parse().map_err(|error| format!("{error}"))?, count))
}
