//! The request to run jobs again.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::{CudaVersion, GpuName, GpuNeed, Money, Size};
use stado_model::{BatchLimits, Bundle, Change, JobSpec, Placement, Target, WorkdirSource};

use crate::ClientProfile;

/// A request for a new batch of the same jobs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RerunRequest {
    /// A random key, as for a submit.
    pub request_key: String,
    pub target: Target,
    /// Whether to leave out the jobs that succeeded. The batches that depend on the others are then
    /// rerun too, and so is what failed in the other stages of a pipeline.
    #[serde(default)]
    pub failed: bool,
    /// Whether each job starts from its last checkpoint.
    #[serde(default)]
    pub resume: bool,
    /// Replaces the original working folder.
    pub workdir: Option<NewWorkdir>,
    #[serde(default)]
    pub budget: Change<Money>,
    #[serde(default)]
    pub overrides: Overrides,
    pub profile: Option<ClientProfile>,
}

/// A working folder that has been uploaded.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewWorkdir {
    pub bundle: Bundle,
    pub source: Option<WorkdirSource>,
}

/// Sizes and limits, named as the flags of `run` are. What is absent stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Overrides {
    pub gpu: Option<GpuName>,
    pub gpu_count: Option<u32>,
    pub vram: Option<Size>,
    pub min_cuda: Option<CudaVersion>,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub disk: Option<Size>,
    pub spot: Option<bool>,
    pub provider: Option<String>,
    pub image: Option<String>,
    pub max_price: Option<Money>,
    pub placement: Option<Placement>,
    #[serde(rename = "timeout_seconds", with = "stado_model::seconds::optional")]
    #[schemars(with = "Option<f64>")]
    pub timeout: Option<Duration>,
    #[serde(rename = "stall_timeout_seconds", with = "stado_model::seconds::optional")]
    #[schemars(with = "Option<f64>")]
    pub stall_timeout: Option<Duration>,
    #[serde(rename = "queue_timeout_seconds", with = "stado_model::seconds::optional")]
    #[schemars(with = "Option<f64>")]
    pub queue_timeout: Option<Duration>,
    #[serde(rename = "keep_on_failure_seconds", with = "stado_model::seconds::optional")]
    #[schemars(with = "Option<f64>")]
    pub keep_on_failure: Option<Duration>,
    pub retries: Option<u32>,
    pub priority: Option<i32>,
    pub parallel: Change<u32>,
    pub max_failures: Change<u32>,
    /// More patterns of files that are not returned.
    pub discard: Vec<String>,
}

impl Overrides {
    pub fn apply_to_spec(&self, spec: &mut JobSpec) {
        let need = &mut spec.need;
        let needs_gpu = self.gpu.is_some()
            || self.gpu_count.is_some()
            || self.min_cuda.is_some()
            || self.vram.is_some_and(|vram| vram > Size::ZERO);
        if needs_gpu && need.gpu.is_none() {
            need.gpu = Some(GpuNeed::new(None, Size::ZERO, 1));
        }
        if let Some(gpu) = &mut need.gpu {
            gpu.name = self.gpu.clone().or(gpu.name.take());
            gpu.count = self.gpu_count.unwrap_or(gpu.count);
            gpu.vram = self.vram.unwrap_or(gpu.vram);
            gpu.min_cuda = self.min_cuda.or(gpu.min_cuda);
        }
        need.cpus = self.cpus.unwrap_or(need.cpus);
        need.memory = self.memory.unwrap_or(need.memory);
        need.disk = self.disk.unwrap_or(need.disk);
        need.spot = self.spot.unwrap_or(need.spot);
        spec.provider = self.provider.clone().or(spec.provider.take());
        spec.image = self.image.clone().or(spec.image.take());
        spec.max_price = self.max_price.or(spec.max_price);
        spec.placement = self.placement.or(spec.placement);
        spec.timeout = self.timeout.or(spec.timeout);
        spec.stall_timeout = self.stall_timeout.or(spec.stall_timeout);
        spec.queue_timeout = self.queue_timeout.or(spec.queue_timeout);
        spec.keep_on_failure = self.keep_on_failure.or(spec.keep_on_failure);
        spec.retries = self.retries.unwrap_or(spec.retries);
        // The last pattern that matches a file decides.
        spec.discard.retain(|pattern| !self.discard.contains(pattern));
        spec.discard.extend_from_slice(&self.discard);
    }
}

impl RerunRequest {
    /// The limits of the new batch, given those of the old one.
    pub fn limits(&self, mut limits: BatchLimits) -> BatchLimits {
        self.budget.apply_to(&mut limits.budget);
        self.overrides.parallel.apply_to(&mut limits.parallel);
        self.overrides.max_failures.apply_to(&mut limits.max_failures);
        BatchLimits { priority: self.overrides.priority.unwrap_or(limits.priority), ..limits }
    }
}

#[cfg(test)]
mod tests {
    use stado_model::Command;

    use super::*;

    #[test]
    fn an_override_changes_only_what_it_names() {
        let mut spec = JobSpec::new(Command::Shell("true".into()));
        spec.need.gpu = Some(GpuNeed::new(Some("a100".parse().unwrap()), Size::gib(40), 8));
        spec.need.cpus = 16;
        spec.timeout = Some(Duration::from_hours(1));
        let mut expected = spec.clone();
        Overrides::default().apply_to_spec(&mut spec);
        assert_eq!(spec, expected);

        Overrides { vram: Some(Size::gib(80)), ..Overrides::default() }.apply_to_spec(&mut spec);
        expected.need.gpu.as_mut().unwrap().vram = Size::gib(80);
        assert_eq!(spec, expected);
    }
}
