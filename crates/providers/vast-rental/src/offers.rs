//! The declared machine types and their estimated prices.

use stado_core::gpus::{self, Gpu};
use stado_core::prelude::*;

/// The counts that hosts divide their machines into.
const COUNTS: [u32; 4] = [1, 2, 4, 8];

/// Vast.ai's name of each GPU.
const GPUS: &[(&str, Gpu)] = &[
    ("L4", gpus::L4),
    ("RTX 4090", gpus::RTX_4090),
    ("RTX A6000", gpus::RTX_A6000),
    ("L40S", gpus::L40S),
    ("H100 PCIE", gpus::H100),
    ("H100 SXM", gpus::H100),
    ("H200", gpus::H200),
    ("RTX 3090", Gpu::new("nvidia-rtx-3090-24gb", 24)),
    ("RTX 5090", Gpu::new("nvidia-rtx-5090-32gb", 32)),
    ("A100 SXM4", gpus::A100_80),
    ("A100 PCIE", gpus::A100_80),
    ("H100 NVL", gpus::H100_NVL),
    ("RTX PRO 6000 WS", gpus::RTX_PRO_6000),
    ("B200", gpus::B200),
];

/// Fewer GPUs come first, since the ladder takes the first count that is enough.
pub(crate) fn declared() -> Vec<Offer> {
    gpus::offers_by_count(GPUS, &COUNTS)
}
