//! The GPUs that several vendors rent, so that each has one quota key everywhere.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Accelerator, Offer, Size};

/// One of the forms that a model of GPU is made in. They share its quota key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Variant {
    /// An SXM module.
    Sxm,
    /// A PCIe card, other than an NVL.
    Pcie,
    /// An NVL card.
    Nvl,
    /// The Server Edition of an RTX PRO.
    Server,
    /// The Workstation Edition of an RTX PRO.
    Workstation,
    /// The Max-Q edition of an RTX PRO.
    MaxQ,
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sxm => "sxm",
            Self::Pcie => "pcie",
            Self::Nvl => "nvl",
            Self::Server => "server",
            Self::Workstation => "workstation",
            Self::MaxQ => "maxq",
        })
    }
}

/// An [`Accelerator`] that a table of offers can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gpu {
    id: &'static str,
    memory: Size,
    variant: Option<Variant>,
}

impl Gpu {
    /// The GPU with this quota key, sold with `gib` of memory.
    pub const fn new(id: &'static str, gib: u64) -> Self {
        Self { id, memory: Size::gib(gib), variant: None }
    }

    /// Its SXM variant, for a machine type whose name does not say so.
    #[must_use]
    pub const fn sxm(self) -> Self {
        self.of(Variant::Sxm)
    }

    /// Its PCIe variant, for a machine type whose name does not say so.
    #[must_use]
    pub const fn pcie(self) -> Self {
        self.of(Variant::Pcie)
    }

    /// Its Server Edition, for a machine type whose name does not say so.
    #[must_use]
    pub const fn server(self) -> Self {
        self.of(Variant::Server)
    }

    const fn of(self, variant: Variant) -> Self {
        Self { variant: Some(variant), ..self }
    }

    /// Its quota key.
    pub const fn id(self) -> &'static str {
        self.id
    }

    /// A type of machine with `count` of it.
    pub fn offer(self, instance_type: &str, count: u32) -> Offer {
        let offer = Offer::gpu(instance_type, count, Accelerator::new(self.id, self.memory));
        Offer { variant: self.variant, ..offer }
    }
}

/// `nvidia-tesla-t4`, 16 GB.
pub const T4: Gpu = Gpu::new("nvidia-tesla-t4", 16);
/// `nvidia-tesla-v100-16gb`, 16 GB.
pub const V100: Gpu = Gpu::new("nvidia-tesla-v100-16gb", 16);
/// `nvidia-l4`, 24 GB.
pub const L4: Gpu = Gpu::new("nvidia-l4", 24);
/// `nvidia-a10`, 24 GB.
pub const A10: Gpu = Gpu::new("nvidia-a10", 24);
/// `nvidia-rtx-4090-24gb`, 24 GB.
pub const RTX_4090: Gpu = Gpu::new("nvidia-rtx-4090-24gb", 24);
/// `nvidia-tesla-a100`, 40 GB.
pub const A100_40: Gpu = Gpu::new("nvidia-tesla-a100", 40);
/// `nvidia-rtx-a6000-48gb`, 48 GB.
pub const RTX_A6000: Gpu = Gpu::new("nvidia-rtx-a6000-48gb", 48);
/// `nvidia-a40-48gb`, 48 GB.
pub const A40: Gpu = Gpu::new("nvidia-a40-48gb", 48);
/// `nvidia-l40-48gb`, 48 GB.
pub const L40: Gpu = Gpu::new("nvidia-l40-48gb", 48);
/// `nvidia-l40s`, 48 GB.
pub const L40S: Gpu = Gpu::new("nvidia-l40s", 48);
/// `nvidia-a100-80gb`, 80 GB.
pub const A100_80: Gpu = Gpu::new("nvidia-a100-80gb", 80);
/// `nvidia-h100-80gb`, 80 GB.
pub const H100: Gpu = Gpu::new("nvidia-h100-80gb", 80);
/// `nvidia-h100-94gb`, 94 GB.
pub const H100_NVL: Gpu = Gpu::new("nvidia-h100-94gb", 94).of(Variant::Nvl);
/// `nvidia-rtx-pro-6000`, 96 GB.
pub const RTX_PRO_6000: Gpu = Gpu::new("nvidia-rtx-pro-6000", 96);
/// `nvidia-h200-141gb`, 141 GB.
pub const H200: Gpu = Gpu::new("nvidia-h200-141gb", 141);
/// `nvidia-b200-180gb`, 180 GB.
pub const B200: Gpu = Gpu::new("nvidia-b200-180gb", 180);
/// `amd-mi300x-192gb`, 192 GB.
pub const MI300X: Gpu = Gpu::new("amd-mi300x-192gb", 192);
/// `nvidia-b300-288gb`, 288 GB.
pub const B300: Gpu = Gpu::new("nvidia-b300-288gb", 288);
