use stado_core::Offer;
use stado_core::gpus::{self, Gpu};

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
    let of_count =
        |count| GPUS.iter().map(move |&(name, gpu)| gpu.offer(&instance_type(name, count), count));
    COUNTS.into_iter().flat_map(of_count).collect()
}

/// Each count has a name of its own, so that a stock-out of one does not hide the others.
pub(crate) fn instance_type(gpu_name: &str, count: u32) -> String {
    if count > 1 { format!("{count}x {gpu_name}") } else { gpu_name.to_owned() }
}

pub(crate) fn gpu_name(offer: &Offer) -> &str {
    offer.instance_type.strip_prefix(&format!("{}x ", offer.gpus)).unwrap_or(&offer.instance_type)
}
