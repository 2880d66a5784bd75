//! Checks a job's resource options against the profile, and turns them into a spec or overrides.

use anyhow::Result;
use stado_model::{Command, JobSpec};
use stado_options::ResourceOptions;
use stado_protocol::Overrides;

use crate::context::Context;

/// A job that runs `command` with these resources.
pub fn to_spec(options: ResourceOptions, context: &Context, command: Command) -> Result<JobSpec> {
    let mut spec = JobSpec::new(command);
    to_overrides(options, context)?.apply_to_spec(&mut spec);
    Ok(spec)
}

/// Fails if no provider is enabled, or the named one is not.
pub fn to_overrides(options: ResourceOptions, context: &Context) -> Result<Overrides> {
    let provider = match &options.provider {
        Some(name) if context.is_remote() => Some(context.registry.canonical(name)?),
        Some(name) => Some(context.operator()?.job_provider(name)?),
        None => None,
    };
    if !context.is_remote() {
        context.operator()?.check_any_provider()?;
    }
    let (gpu, gpu_count) = options.gpu.unzip();
    Ok(Overrides {
        gpu,
        gpu_count,
        vram: options.vram,
        min_cuda: options.min_cuda,
        cpus: options.cpus,
        memory: options.memory,
        disk: options.disk,
        spot: options.spot.then_some(true),
        provider: provider.map(str::to_owned),
        image: options.image,
        max_price: options.max_price,
        placement: options.placement,
        timeout: options.timeout,
        ..Overrides::default()
    })
}
