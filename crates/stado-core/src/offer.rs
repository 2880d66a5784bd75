use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Accelerator, CudaVersion, GpuName, Money, Size};

/// What a job needs of a machine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Need {
    /// Its GPUs. A job that needs none is never sold a GPU machine.
    pub gpu: Option<GpuNeed>,
    /// Its processor cores.
    pub cpus: u32,
    /// Its main memory.
    pub memory: Size,
    /// The free disk that it needs.
    pub disk: Size,
    /// Whether a rented machine must be preemptible.
    pub spot: bool,
}

/// What a job needs of GPUs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GpuNeed {
    /// The model, where it matters.
    pub name: Option<GpuName>,
    /// The memory of each GPU, as the card is sold.
    pub vram: Size,
    /// How many, all on one machine.
    pub count: u32,
    /// The oldest CUDA that the machine's driver may stop at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_cuda: Option<CudaVersion>,
}

impl Default for Need {
    fn default() -> Self {
        Self { gpu: None, cpus: 1, memory: Size::ZERO, disk: Size::ZERO, spot: false }
    }
}

impl Need {
    /// Room on a rented machine's disk for its system and drivers.
    const SYSTEM_DISK: Size = Size::gib(40);

    /// One GPU of any model with at least `vram` of memory.
    pub fn vram(vram: Size) -> Self {
        Self { gpu: Some(GpuNeed::new(None, vram, 1)), ..Self::default() }
    }

    /// The least disk that a rented machine must have, where the job names a size.
    pub fn boot_disk(&self) -> Option<Size> {
        (self.disk > Size::ZERO).then(|| self.disk.saturating_add(Self::SYSTEM_DISK))
    }

    /// The disk that a launch for it [orders](crate::gpu_cloud::LaunchRequest::disk_gib).
    pub fn disk_gib(&self) -> u64 {
        ordered_gib(self.boot_disk())
    }
}

/// A disk smaller than its image leaves a machine billed and never started.
pub(crate) fn ordered_gib(least: Option<Size>) -> u64 {
    least.map_or(0, |disk| disk.as_mib().div_ceil(1024)).max(100)
}

impl GpuNeed {
    /// `count` GPUs, each with at least `vram` of memory.
    pub fn new(name: Option<GpuName>, vram: Size, count: u32) -> Self {
        Self { name, vram, count, min_cuda: None }
    }

    /// Whether `accelerator` can be one of the job's GPUs.
    pub fn accepts(&self, accelerator: &Accelerator) -> bool {
        accelerator.memory >= self.vram
            && self.name.as_ref().is_none_or(|name| name.matches(accelerator))
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count| if count == 1 { "" } else { "s" };
        if let Some(gpu) = &self.gpu {
            let name = gpu.name.as_ref().map(|name| format!("{name} ")).unwrap_or_default();
            write!(f, "{} {name}GPU{}", gpu.count, plural(gpu.count))?;
            if gpu.vram > Size::ZERO {
                write!(f, " with {} of VRAM", gpu.vram)?;
            }
            if let Some(version) = gpu.min_cuda {
                write!(f, " on CUDA {version} or later")?;
            }
            f.write_str(", ")?;
        }
        write!(f, "{} CPU{}", self.cpus, plural(self.cpus))?;
        for (size, what) in [(self.memory, "memory"), (self.disk, "disk")] {
            if size > Size::ZERO {
                write!(f, ", {size} of {what}")?;
            }
        }
        Ok(())
    }
}

/// A type of machine that a vendor rents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Offer {
    /// The vendor's name for the type.
    pub instance_type: String,
    /// The region or zone, where the adapter chooses among several.
    pub location: Option<String>,
    /// Its kind of GPU; none on a CPU machine.
    pub accelerator: Option<Accelerator>,
    /// How many GPUs it has.
    pub gpus: u32,
    /// Its processor cores, where known.
    pub cpus: Option<u32>,
    /// Its main memory, where known.
    pub memory: Option<Size>,
    /// Its disk, where the type fixes one.
    pub disk: Option<Size>,
    /// Its processor.
    pub arch: Arch,
    /// The price of the whole machine for an hour.
    pub price: Option<Money>,
    /// The date of a declared price, which is an estimate. None when the vendor just quoted it.
    pub price_date: Option<String>,
    /// Whether the vendor has one.
    pub stock: Stock,
    /// Whether it is rented only as a preemptible machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spot_only: bool,
    /// The price of its network traffic, where each host sets one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<TrafficPrice>,
}

/// What a machine's network traffic costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TrafficPrice {
    /// For one GiB that it downloads.
    pub inbound_per_gib: Money,
    /// For one GiB that it uploads.
    pub outbound_per_gib: Money,
}

/// A processor architecture.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Arch {
    /// 64-bit Intel or AMD.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        })
    }
}

/// What a vendor says of an offer's stock. A launch can be refused whatever it says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stock {
    /// It has one.
    Available,
    /// It has none, or does not sell the type.
    SoldOut,
    /// Only a launch will tell.
    Unknown,
}

impl From<bool> for Stock {
    fn from(in_stock: bool) -> Self {
        if in_stock { Self::Available } else { Self::SoldOut }
    }
}

impl Offer {
    /// The quota key of machines without a GPU.
    pub const CPU_QUOTA_KEY: &str = "cpu";

    /// An x86-64 machine without a GPU, of which nothing else is known yet.
    pub fn cpu(instance_type: impl Into<String>) -> Self {
        Self {
            instance_type: instance_type.into(),
            location: None,
            accelerator: None,
            gpus: 0,
            cpus: None,
            memory: None,
            disk: None,
            arch: Arch::X86_64,
            price: None,
            price_date: None,
            stock: Stock::Unknown,
            spot_only: false,
            traffic: None,
        }
    }

    /// An x86-64 machine with `gpus` of `accelerator`, of which nothing else is known yet.
    pub fn gpu(instance_type: impl Into<String>, gpus: u32, accelerator: Accelerator) -> Self {
        Self { accelerator: Some(accelerator), gpus, ..Self::cpu(instance_type) }
    }

    /// Sets its processor cores and its main memory.
    #[must_use]
    pub fn with_host(self, cpus: u32, memory_gib: u64) -> Self {
        Self { cpus: Some(cpus), memory: Some(Size::gib(memory_gib)), ..self }
    }

    /// Sets a declared price, which is an estimate as of `date`.
    #[must_use]
    pub fn with_estimate(self, price: Money, date: &str) -> Self {
        Self { price: Some(price), price_date: Some(date.to_owned()), ..self }
    }

    /// Takes the price that the vendor has just quoted, if it has.
    pub fn quote(&mut self, price: Option<Money>) {
        if price.is_some() {
            (self.price, self.price_date) = (price, None);
        }
    }

    /// The key that this offer's machines are counted under in the quota overlay.
    pub fn quota_key(&self) -> &str {
        self.accelerator.as_ref().map_or(Self::CPU_QUOTA_KEY, |accelerator| &accelerator.id)
    }

    /// Whether such a machine can run a job with this need. What is not known is taken to fit.
    pub fn covers(&self, need: &Need) -> bool {
        let gpus_fit = match (&need.gpu, &self.accelerator) {
            (Some(gpu), Some(accelerator)) => gpu.accepts(accelerator) && self.gpus >= gpu.count,
            (None, None) => true,
            _ => false,
        };
        gpus_fit
            && (need.spot || !self.spot_only)
            && self.cpus.is_none_or(|cpus| cpus >= need.cpus)
            && self.memory.is_none_or(|memory| memory >= need.memory)
            && self.disk.is_none_or(|disk| Some(disk) >= need.boot_disk())
    }
}
