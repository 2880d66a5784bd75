//! The declared machine types and their estimated prices.

use stado_core::Arch;
use stado_core::gpus::{A10, A100_40, A100_80, B200, Gpu, H100, RTX_A6000, V100};
use stado_core::prelude::*;

const RTX6000: Gpu = Gpu::new("nvidia-rtx6000-24gb", 24);
const GH200: Gpu = Gpu::new("nvidia-gh200-96gb", 96);

const PRICE_DATE: &str = "autumn 2026";

/// Type, GPUs, their kind, cores, GiB of memory, GiB of disk, and cents an hour.
const TYPES: &[(&str, u32, Gpu, u32, u64, u64, u64)] = &[
    ("gpu_1x_a10", 1, A10, 30, 200, 1400, 129),
    ("gpu_1x_rtx6000", 1, RTX6000, 14, 46, 512, 69),
    ("gpu_1x_a100_sxm4", 1, A100_40, 30, 200, 512, 199),
    ("gpu_1x_a100", 1, A100_40.pcie(), 30, 200, 512, 199),
    ("gpu_1x_a6000", 1, RTX_A6000, 14, 100, 200, 109),
    ("gpu_1x_h100_pcie", 1, H100, 26, 200, 1024, 329),
    ("gpu_1x_h100_sxm5", 1, H100, 26, 225, 2816, 429),
    ("gpu_8x_a100_80gb_sxm4", 8, A100_80, 240, 1800, 20480, 2232),
    ("gpu_8x_v100", 8, V100.sxm(), 92, 448, 6041, 632),
    // From here on, fewer GPUs come first, since the ladder takes the first type that is enough.
    ("gpu_1x_gh200", 1, GH200, 64, 432, 4096, 229),
    ("gpu_1x_b200_sxm6", 1, B200, 26, 360, 2816, 699),
    ("gpu_2x_a100", 2, A100_40.pcie(), 60, 400, 1024, 398),
    ("gpu_2x_a6000", 2, RTX_A6000, 28, 200, 1024, 218),
    ("gpu_2x_h100_sxm5", 2, H100, 52, 450, 5632, 838),
    ("gpu_2x_b200_sxm6", 2, B200, 52, 720, 5632, 1378),
    ("gpu_4x_a100", 4, A100_40.pcie(), 120, 800, 1024, 796),
    ("gpu_4x_a6000", 4, RTX_A6000, 56, 400, 1024, 436),
    ("gpu_4x_h100_sxm5", 4, H100, 104, 900, 11264, 1636),
    ("gpu_8x_v100_n", 8, V100.sxm(), 88, 448, 6041, 632),
    ("gpu_8x_a100", 8, A100_40.sxm(), 124, 1800, 6144, 1592),
    ("gpu_8x_h100_sxm5", 8, H100, 208, 1800, 22528, 3192),
    ("gpu_8x_b200_sxm6", 8, B200, 208, 2900, 22528, 5352),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = TYPES.iter().map(|&(name, gpus, gpu, cpus, memory_gib, disk_gib, cents)| {
        let mut offer = gpu.offer(name, gpus).with_host(cpus, memory_gib);
        offer.disk = Some(Size::gib(disk_gib));
        offer.arch = if gpu == GH200 { Arch::Aarch64 } else { Arch::X86_64 };
        offer.with_estimate(Money::cents(cents), PRICE_DATE)
    });
    offers.collect()
}

/// The image family to boot on `offer`. The V100 needs its own, whatever is `configured`.
pub(crate) fn image_family<'a>(offer: &Offer, configured: &'a str) -> &'a str {
    if offer.quota_key() == V100.id() { "lambda-stack-legacy-22-04" } else { configured }
}
