use stado_core::{Accelerator, Offer, Size};

const MOST_GPUS: u32 = 8;

/// RunPod's id of a GPU, its quota key, and its memory in GiB.
const GPUS: &[(&str, &str, u64)] = &[
    ("NVIDIA L4", "nvidia-l4", 24),
    ("NVIDIA GeForce RTX 4090", "nvidia-rtx-4090-24gb", 24),
    ("NVIDIA RTX A6000", "nvidia-rtx-a6000-48gb", 48),
    ("NVIDIA L40S", "nvidia-l40s", 48),
    ("NVIDIA A100 80GB PCIe", "nvidia-a100-80gb", 80),
    ("NVIDIA A100-SXM4-80GB", "nvidia-a100-80gb", 80),
    ("NVIDIA H100 80GB HBM3", "nvidia-h100-80gb", 80),
    ("NVIDIA H100 PCIe", "nvidia-h100-80gb", 80),
    ("AMD Instinct MI300X OAM", "amd-mi300x-192gb", 192),
    ("NVIDIA GeForce RTX 5090", "nvidia-rtx-5090-32gb", 32),
    ("NVIDIA A40", "nvidia-a40-48gb", 48),
    ("NVIDIA L40", "nvidia-l40-48gb", 48),
    ("NVIDIA H100 NVL", "nvidia-h100-nvl-94gb", 94),
    ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "nvidia-rtx-pro-6000-96gb", 96),
    ("NVIDIA H200", "nvidia-h200-141gb", 141),
    ("NVIDIA B200", "nvidia-b200-180gb", 180),
    ("NVIDIA B300 SXM6 AC", "nvidia-b300-288gb", 288),
];

/// Fewer GPUs come first, since the ladder takes the first count that is enough.
pub(crate) fn declared() -> Vec<Offer> {
    let of_count = |count| {
        GPUS.iter().map(move |&(id, key, gib)| {
            Offer::gpu(instance_type(id, count), count, Accelerator::new(key, Size::gib(gib)))
        })
    };
    (1..=MOST_GPUS).flat_map(of_count).collect()
}

/// Each count has a name of its own, so that a stock-out of one does not hide the others.
pub(crate) fn instance_type(gpu_id: &str, count: u32) -> String {
    if count > 1 { format!("{count}x {gpu_id}") } else { gpu_id.to_owned() }
}

pub(crate) fn gpu_id(offer: &Offer) -> &str {
    offer.instance_type.strip_prefix(&format!("{}x ", offer.gpus)).unwrap_or(&offer.instance_type)
}
