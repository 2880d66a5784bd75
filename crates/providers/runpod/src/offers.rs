//! The declared machine types and their estimated prices.

use stado_core::gpus::{self, Gpu};
use stado_core::prelude::*;

/// RunPod's id of each GPU.
const GPUS: &[(&str, Gpu)] = &[
    ("NVIDIA L4", gpus::L4),
    ("NVIDIA GeForce RTX 4090", gpus::RTX_4090),
    ("NVIDIA RTX A6000", gpus::RTX_A6000),
    ("NVIDIA L40S", gpus::L40S),
    ("NVIDIA A100 80GB PCIe", gpus::A100_80),
    ("NVIDIA A100-SXM4-80GB", gpus::A100_80),
    ("NVIDIA H100 80GB HBM3", gpus::H100),
    ("NVIDIA H100 PCIe", gpus::H100),
    ("AMD Instinct MI300X OAM", gpus::MI300X),
    ("NVIDIA GeForce RTX 5090", Gpu::new("nvidia-rtx-5090-32gb", 32)),
    ("NVIDIA A40", gpus::A40),
    ("NVIDIA L40", gpus::L40),
    ("NVIDIA H100 NVL", gpus::H100_NVL),
    ("NVIDIA RTX PRO 6000 Blackwell Server Edition", gpus::RTX_PRO_6000),
    ("NVIDIA H200", gpus::H200),
    ("NVIDIA B200", gpus::B200),
    ("NVIDIA B300 SXM6 AC", gpus::B300),
];

/// Fewer GPUs come first, since the ladder takes the first count that is enough.
pub(crate) fn declared() -> Vec<Offer> {
    gpus::offers_by_count(GPUS, &[1, 2, 3, 4, 5, 6, 7, 8])
}
