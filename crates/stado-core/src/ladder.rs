//! The order in which one vendor's offers are tried for a job.

use crate::{Need, Offer};

/// The offers that cover `need`, smallest GPU memory first and in listed order on a tie.
///
/// Among offers with the same memory, those with more GPUs than the first are left out. They may
/// share its quota key, so declaring that quota does not approve their price. Sold-out offers stay,
/// since they still decide which comes first; the caller skips them.
pub fn rungs<'a>(offers: &'a [Offer], need: &Need) -> Vec<&'a Offer> {
    let memory = |offer: &Offer| offer.accelerator.as_ref().map(|accelerator| accelerator.memory);
    let mut covering: Vec<&Offer> = offers.iter().filter(|offer| offer.covers(need)).collect();
    covering.sort_by_key(|offer| memory(offer));
    covering
        .chunk_by(|a, b| memory(a) == memory(b))
        .flat_map(|tier| tier.iter().copied().filter(|offer| offer.gpus <= tier[0].gpus))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Accelerator, GpuNeed, Size};

    fn check(need: Need, expected: &[&str]) {
        let offer = |name: &str, gpus, id: &str, gib| {
            let mut offer = Offer::gpu(name, gpus, Accelerator::new(id, Size::gib(gib)));
            offer.cpus = Some(gpus * 16);
            offer.disk = Some(Size::gib(if gib == 24 { 200 } else { 1000 }));
            offer
        };
        let offers = [
            offer("a10", 1, "nvidia-a10", 24),
            offer("a100", 1, "nvidia-a100-80gb", 80),
            offer("h100x8", 8, "nvidia-h100-80gb", 80),
            offer("h100", 1, "nvidia-h100-80gb", 80),
            offer("l40", 1, "nvidia-l40-48gb", 48),
            offer("v100x8", 8, "nvidia-tesla-v100-16gb", 16),
            Offer::cpu("small"),
        ];
        let found: Vec<_> = rungs(&offers, &need).iter().map(|o| &*o.instance_type).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn the_smallest_memory_that_covers_the_job_comes_first() {
        check(Need::vram(Size::gib(8)), &["v100x8", "a10", "l40", "a100", "h100"]);
        check(Need::vram(Size::gib(24)), &["a10", "l40", "a100", "h100"]);
        check(Need::vram(Size::gib(81)), &[]);
    }

    #[test]
    fn a_machine_with_more_gpus_is_a_rung_only_when_the_job_calls_for_it() {
        check(Need::vram(Size::gib(80)), &["a100", "h100"]);
        let gpu = Some(GpuNeed::new(Some("h100".parse().unwrap()), Size::ZERO, 2));
        check(Need { gpu, ..Need::default() }, &["h100x8"]);
        check(Need { cpus: 17, ..Need::vram(Size::gib(80)) }, &["h100x8"]);
    }

    #[test]
    fn a_fixed_disk_must_hold_the_job_beside_the_system() {
        check(Need { disk: Size::gib(190), ..Need::vram(Size::gib(24)) }, &["l40", "a100", "h100"]);
    }

    #[test]
    fn a_job_without_a_gpu_is_never_sold_one() {
        check(Need::default(), &["small"]);
    }
}
