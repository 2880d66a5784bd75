use std::fmt;

use serde::{Deserialize, Serialize};

use crate::gpu_name::Card;
use crate::gpus::Variant;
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
    /// The disk that its working folder and inputs take besides, once on each machine. The
    /// coordinator works this out when the job is submitted.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub data: Size,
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

fn is_zero(size: &Size) -> bool {
    *size == Size::ZERO
}

impl Default for Need {
    fn default() -> Self {
        let none = Size::ZERO;
        Self { gpu: None, cpus: 1, memory: none, disk: none, data: none, spot: false }
    }
}

impl Need {
    /// What is allowed for the image on a disk that we order. AWS's is the largest default.
    #[doc(hidden)]
    pub const IMAGE: Size = Size::gib(50);
    /// The same for a disk whose size the vendor fixes.
    const IMAGE_ON_FIXED_DISK: Size = Size::gib(40);

    /// One GPU of any model with at least `vram` of memory.
    pub fn vram(vram: Size) -> Self {
        Self { gpu: Some(GpuNeed::new(None, vram, 1)), ..Self::default() }
    }

    /// The disk that one job takes with its data.
    #[doc(hidden)]
    pub fn disk_with_data(&self) -> Size {
        self.disk.saturating_add(self.data)
    }

    /// The least disk that a rented machine must have, where the job names a size or has data.
    pub fn boot_disk(&self) -> Option<Size> {
        self.named_disk_beside(Self::IMAGE)
    }

    /// The disk to ask for with `offer`, whose image is known to take `image`, if it is known.
    #[doc(hidden)]
    pub fn boot_disk_on(&self, offer: &Offer, image: Option<Size>) -> Option<Size> {
        let least = image.map(|image| self.disk_beside(image)).max(self.boot_disk())?;
        Some(offer.disk.map_or(least, |fixed| fixed.min(least)))
    }

    fn named_disk_beside(&self, image: Size) -> Option<Size> {
        (self.disk_with_data() > Size::ZERO).then(|| self.disk_beside(image))
    }

    /// Partitions and the file system's own tables take up to a twentieth of a disk.
    fn disk_beside(&self, image: Size) -> Size {
        let files = self.disk_with_data().saturating_add(image);
        files.saturating_add(Size::mib(files.as_mib().div_ceil(19)))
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
        for (size, what) in [(self.memory, "memory"), (self.disk, "disk"), (self.data, "inputs")] {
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
    /// The variant of its GPU, where the names of the type and the GPU do not tell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Variant>,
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
            variant: None,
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

    /// Its GPU, with the variant in the id. What the machine's driver calls the card, if that is
    /// given and names a variant, counts over what the vendor sold.
    #[doc(hidden)]
    pub fn card(&self, device_name: Option<&str>) -> Option<Accelerator> {
        let mut accelerator = self.accelerator.clone()?;
        let Some(mut card) = Card::read(&accelerator.id) else { return Some(accelerator) };
        let variant = (device_name.and_then(|name| card.variant_in(name)))
            .or(self.variant)
            .or(card.variant)
            .or_else(|| card.variant_in(&self.instance_type));
        match (card.variant, variant) {
            (None, Some(variant)) => accelerator.id = format!("{}-{variant}", accelerator.id),
            (named, found) if named != found => {
                card.variant = found;
                accelerator.id = card.to_string();
            }
            _ => {}
        }
        Some(accelerator)
    }

    /// Whether such a machine can run a job with this need. What is not known is taken to fit.
    pub fn covers(&self, need: &Need) -> bool {
        let gpus_fit = match (&need.gpu, &self.accelerator) {
            (Some(gpu), Some(_)) if self.gpus < gpu.count => false,
            (Some(gpu), Some(accelerator)) if gpu.name.is_none() => gpu.accepts(accelerator),
            (Some(gpu), Some(_)) => self.card(None).is_some_and(|card| gpu.accepts(&card)),
            (None, None) => true,
            _ => false,
        };
        let least_disk = need.named_disk_beside(Need::IMAGE_ON_FIXED_DISK);
        gpus_fit
            && (need.spot || !self.spot_only)
            && self.cpus.is_none_or(|cpus| cpus >= need.cpus)
            && self.memory.is_none_or(|memory| memory >= need.memory)
            && self.disk.is_none_or(|disk| Some(disk) >= least_disk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpus::{A100_80, H100};

    #[test]
    fn the_disk_ordered_holds_the_need_the_inputs_and_the_image() {
        let need =
            |disk, data| Need { disk: Size::gib(disk), data: Size::gib(data), ..Need::default() };
        assert_eq!(need(0, 0).disk_gib(), 100);
        assert_eq!(need(48, 0).disk_gib(), 104);
        assert_eq!(need(0, 140).disk_gib(), 200);
        assert_eq!(need(400, 500).disk_gib(), 1000);
        let mut offer = H100.offer("any", 1);
        assert_eq!(need(0, 0).boot_disk_on(&offer, Some(Size::gib(190))), Some(Size::gib(200)));
        offer.disk = Some(Size::gib(100));
        assert_eq!(need(55, 0).boot_disk_on(&offer, None), offer.disk);
    }

    #[test]
    fn an_offer_of_an_unknown_variant_does_not_cover_a_named_one() {
        let covers = |offer: Offer, name: &str| {
            let gpu = Some(GpuNeed::new(Some(name.parse().unwrap()), Size::ZERO, 1));
            offer.covers(&Need { gpu, ..Need::default() })
        };
        assert!(covers(H100.offer("n3-H100-SXM5x8", 8), "h100-sxm5"));
        assert!(covers(A100_80.pcie().offer("plain", 1), "a100-pcie"));
        assert!(covers(H100.offer("gpu-server", 1), "h100"));
        assert!(!covers(H100.offer("gpu_1x_h100_pcie", 1), "h100-sxm"));
        assert!(!covers(H100.offer("plain", 1), "h100-sxm"));
        assert!(!covers(H100.offer("plain", 1), "h100-pcie"));
    }
}
