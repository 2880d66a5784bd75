//! A kind of GPU, and how one is identified from a driver's report.

use serde::{Deserialize, Serialize};

use crate::gpu_name::{self, Card, Variant};
use crate::{GpuName, Size};

/// A kind of GPU.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Accelerator {
    /// The name that quota is declared under, such as `nvidia-a10`.
    pub id: String,
    /// The memory that one such GPU is sold with.
    pub memory: Size,
}

impl Accelerator {
    /// A GPU sold with `memory`.
    pub fn new(id: impl Into<String>, memory: Size) -> Self {
        Self { id: id.into(), memory }
    }

    /// The GPU with this id, if the id names a maker, a model and its memory, as
    /// `nvidia-rtx-3060-12gb` does.
    pub fn from_id(id: &str) -> Option<Self> {
        let has_maker = id.starts_with("nvidia-") || id.starts_with("amd-");
        Some(Self::new(id, Card::read(id).filter(|_| has_maker)?.memory?))
    }

    /// Identifies a GPU from the `name` and memory that its driver reports. If `reported` is zero,
    /// the model's known size is used, or else zero.
    #[doc(hidden)]
    pub fn from_device(name: &str, reported: Size) -> Self {
        let memory = match Card::read(name) {
            Some(card) if card.is_slice() => card.memory.unwrap_or(reported),
            Some(card) if reported == Size::ZERO => known_size(&card).unwrap_or_default(),
            _ => sold_size(reported),
        };
        Self::new(gpu_name::split(name).collect::<Vec<_>>().join("-"), memory)
    }

    /// The model without maker, memory or variant, if the id names one.
    #[doc(hidden)]
    pub fn model(&self) -> Option<String> {
        Card::read(&self.id).map(|card| card.model)
    }

    /// Whether it is a MIG slice of a card.
    #[doc(hidden)]
    pub fn is_slice(&self) -> bool {
        Card::read(&self.id).is_some_and(|card| card.is_slice())
    }
}

impl GpuName {
    /// Whether this name matches `accelerator`. The variant is read from the id alone, so use
    /// [`Offer::covers`](crate::Offer::covers) for an offer.
    pub fn matches(&self, accelerator: &Accelerator) -> bool {
        Card::read(&accelerator.id).is_some_and(|card| self.matches_card(&card, accelerator.memory))
    }
}

/// Drivers report up to a tenth less than a card is sold with: a 24 GB L4 shows 22,888 MiB.
fn sold_size(reported: Size) -> Size {
    const SOLD_GIB: [u64; 25] = [
        2, 4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 128, 141, 144, 180,
        186, 192, 288,
    ];
    let share_of = |sold: &Size| reported.as_mib() as f64 / sold.as_mib() as f64;
    // The upper bound is tight, since a 96 GB card reports only 1.7% over 94 GB.
    let fits = |sold: &Size| (0.9..=1.005).contains(&share_of(sold));
    SOLD_GIB.into_iter().map(Size::gib).find(fits).unwrap_or(reported)
}

fn known_size(card: &Card) -> Option<Size> {
    let gib = match (card.sold_as(), card.memory) {
        // The 120GB or 480GB in its name is the processor's memory.
        ("gh200", named) if named != Some(Size::gib(144)) => 96,
        (_, Some(named)) => return Some(named),
        ("t4" | "a16" | "a4000", _) => 16,
        ("l4" | "a10" | "a30" | "a5000" | "6000" | "3090" | "4090", _) => 24,
        ("5090", _) => 32,
        ("a40" | "l40" | "l40s" | "a6000" | "6000-ada", _) => 48,
        ("h100", _) if card.variant == Some(Variant::Nvl) => 94,
        ("h100", _) => 80,
        ("6000-pro", _) => 96,
        ("gb10", _) => 128,
        ("h200", _) => 141,
        ("b200", _) => 180,
        ("b300", _) => 288,
        _ => return None,
    };
    Some(Size::gib(gib))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_counts_as_the_size_it_is_sold_as() {
        let small = [(11_441, 12), (15_109, 16), (22_888, 24), (24_564, 24), (45_776, 48)];
        let large = [(81_559, 80), (95_830, 94), (97_887, 96), (143_771, 141), (146_831, 144)];
        for (reported, sold) in small.into_iter().chain(large) {
            assert_eq!(Accelerator::from_device("x", Size::mib(reported)).memory, Size::gib(sold));
        }
        assert_eq!(Accelerator::from_device("x", Size::mib(28_000)).memory, Size::mib(28_000));
    }

    #[test]
    fn a_slice_or_a_card_that_reports_no_memory_has_the_size_of_its_name() {
        for (name, reported, gib) in [
            ("NVIDIA GB10", 0, 128),
            ("NVIDIA A100-SXM4-40GB", 0, 40),
            ("NVIDIA GH200 480GB", 0, 96),
            ("NVIDIA H100 NVL", 0, 94),
            ("NVIDIA H200 MIG 1g.18gb", 18_432, 18),
            ("NVIDIA Unheard-of", 0, 0),
        ] {
            let found = Accelerator::from_device(name, Size::mib(reported));
            assert_eq!(found.memory, Size::gib(gib), "{name}");
        }
    }
}
