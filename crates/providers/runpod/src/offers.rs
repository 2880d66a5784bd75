use stado_core::Offer;
use stado_core::gpus::{self, Gpu};

const MOST_GPUS: u32 = 8;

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
    let of_count =
        |count| GPUS.iter().map(move |&(id, gpu)| gpu.offer(&instance_type(id, count), count));
    (1..=MOST_GPUS).flat_map(of_count).collect()
}

/// Each count has a name of its own, so that a stock-out of one does not hide the others.
pub(crate) fn instance_type(gpu_id: &str, count: u32) -> String {
    if count > 1 { format!("{count}x {gpu_id}") } else { gpu_id.to_owned() }
}

pub(crate) fn gpu_id(offer: &Offer) -> &str {
    offer.instance_type.strip_prefix(&format!("{}x ", offer.gpus)).unwrap_or(&offer.instance_type)
}
