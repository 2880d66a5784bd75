//! The flags that say what a job needs of a machine, and what it may pay for one.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use stado_core::{CudaVersion, GpuName, Money, Size, parse_duration};
use stado_model::{JobSpec, Placement};
use stado_protocol::Overrides;

use crate::context::Context;

#[derive(Args)]
pub struct NeedFlags {
    /// The GPU model, and how many on one machine, such as a10, h100-sxm:8, or a10,a100 for
    /// either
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
        let mut spec = JobSpec::new(command);
        self.into_overrides(context)?.apply_to_spec(&mut spec);
        Ok(spec)
    }

    /// The flags that were given. Refused if no provider could be asked.
    pub fn into_overrides(self, context: &Context) -> Result<Overrides> {
        let provider = match &self.provider {
            Some(name) if context.is_remote() => Some(context.registry.canonical(name)?),
            Some(name) => Some(context.operator()?.job_provider(name)?),
            None => None,
        };
        if !context.is_remote() {
            context.operator()?.check_any_provider()?;
        }
        let (gpu, gpu_count) = self.gpu.unzip();
        Ok(Overrides {
            gpu,
            gpu_count,
            vram: self.vram,
            min_cuda: self.min_cuda,
            cpus: self.cpus,
            memory: self.memory,
            disk: self.disk,
            spot: self.spot.then_some(true),
            provider: provider.map(str::to_owned),
            image: self.image,
            max_price: self.max_price,
            placement: self.placement,
            timeout: self.timeout,
            ..Overrides::default()
        })
    }
}

/// One count holds for all the names. It follows the last of them, or each.
fn gpu(text: &str) -> Result<(GpuName, u32), String> {
    let (mut names, mut counts) = (Vec::new(), Vec::new());
    for choice in text.split(',') {
        let (name, count) = choice.rsplit_once(':').map_or((choice, None), |(a, b)| (a, Some(b)));
        names.push(name);
        counts.push(count.map(parse_count).transpose()?);
    }
    let count = counts.pop().flatten();
    if counts.iter().flatten().any(|other| Some(*other) != count) {
        return Err("one count holds for all the models; write it last, as in a10,a100:2".into());
    }
    Ok((names.join(",").parse().map_err(|error| format!("{error}"))?, count.unwrap_or(1)))
}

fn parse_count(text: &str) -> Result<u32, &'static str> {
    let count = text.trim().parse().ok().filter(|count| *count > 0);
    count.ok_or("the count must be a whole number from 1, as in h100:8")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_count_holds_for_every_model() {
        let read = |text| gpu(text).map(|(name, count)| format!("{count} {name}"));
        assert_eq!(read("a10,A100").unwrap(), "1 a10,a100");
        assert_eq!(read("a10,a100:2").unwrap(), "2 a10,a100");
        assert_eq!(read("a10:2, h100-sxm:2").unwrap(), "2 a10,h100-sxm");
        for refused in ["a10:2,a100", "a10:1,a100:2", "A100-8:8", "a100:0", "a100:2:2", "a100:"] {
            assert!(read(refused).is_err(), "{refused}");
        }
    }
}
