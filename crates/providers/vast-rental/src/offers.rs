use stado_core::{Accelerator, Offer, Size};

/// The counts that hosts divide their machines into.
const COUNTS: [u32; 4] = [1, 2, 4, 8];

/// Vast.ai's name of a GPU, its quota key, and its memory in GiB.
const GPUS: &[(&str, &str, u64)] = &[
    ("L4", "nvidia-l4", 24),
    ("RTX 4090", "nvidia-rtx-4090-24gb", 24),
    ("RTX A6000", "nvidia-rtx-a6000-48gb", 48),
    ("L40S", "nvidia-l40s", 48),
    ("H100 PCIE", "nvidia-h100-80gb", 80),
    ("H100 SXM", "nvidia-h100-80gb", 80),
    ("H200", "nvidia-h200-141gb", 141),
    ("RTX 3090", "nvidia-rtx-3090-24gb", 24),
    ("RTX 5090", "nvidia-rtx-5090-32gb", 32),
    ("A100 SXM4", "nvidia-a100-80gb", 80),
    ("A100 PCIE", "nvidia-a100-80gb", 80),
    ("H100 NVL", "nvidia-h100-nvl-94gb", 94),
    ("RTX PRO 6000 WS", "nvidia-rtx-pro-6000-96gb", 96),
    ("B200", "nvidia-b200-180gb", 180),
];

/// Fewer GPUs come first, since the ladder takes the first count that is enough.
pub(crate) fn declared() -> Vec<Offer> {
    let of_count = |count| {
        GPUS.iter().map(move |&(name, key, gib)| {
            Offer::gpu(instance_type(name, count), count, Accelerator::new(key, Size::gib(gib)))
        })
    };
    COUNTS.into_iter().flat_map(of_count).collect()
}

/// Each count has a name of its own, so that a stock-out of one does not hide the others.
pub(crate) fn instance_type(gpu_name: &str, count: u32) -> String {
    if count > 1 { format!("{count}x {gpu_name}") } else { gpu_name.to_owned() }
}

pub(crate) fn gpu_name(offer: &Offer) -> &str {
    offer.instance_type.strip_prefix(&format!("{}x ", offer.gpus)).unwrap_or(&offer.instance_type)
}
