use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Size};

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
        Some(Self::new(id, id.parse::<GpuName>().ok().filter(|_| has_maker)?.memory?))
    }

    /// The GPU that a driver calls `name` and credits with `reported` memory. Drivers report up
    /// to a tenth less than a card is sold with: a 24 GB L4 shows 22,888 MiB.
    #[doc(hidden)]
    pub fn from_device(name: &str, reported: Size) -> Self {
        const SOLD_GIB: [u64; 22] = [
            2, 4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 141, 180, 192, 288,
        ];
        let mib = reported.as_mib() as f64;
        let sold = SOLD_GIB
            .into_iter()
            .map(Size::gib)
            .find(|sold| (0.9..=1.02).contains(&(mib / sold.as_mib() as f64)));
        Self::new(words(name).collect::<Vec<_>>().join("-"), sold.unwrap_or(reported))
    }
}

/// A GPU as a person names it: `a100`, `RTX 4090`, `a100-80gb` or `nvidia-h100-80gb`.
///
/// A name without a memory size matches every size of that model.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(try_from = "String", into = "String")]
pub struct GpuName {
    model: String,
    memory: Option<Size>,
}

impl GpuName {
    /// Whether `accelerator` is the GPU named.
    pub fn matches(&self, accelerator: &Accelerator) -> bool {
        accelerator.id.parse::<Self>().is_ok_and(|other| other.model == self.model)
            && self.memory.is_none_or(|memory| memory == accelerator.memory)
    }

    /// The model alone, without maker or memory.
    pub fn model(&self) -> &str {
        &self.model
    }
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
}

impl FromStr for GpuName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const BRANDS: [&str; 7] =
            ["nvidia", "amd", "tesla", "geforce", "quadro", "instinct", "gtx"];
        // These make a different card of the same number; other words name a form factor.
        const EDITIONS: [&str; 5] = ["ada", "ti", "super", "pro", "laptop"];
        let (mut model, mut editions, mut memory) = (None, String::new(), None);
        for word in words(&text.to_ascii_lowercase().replace(" gb", "gb")) {
            let word = word.strip_prefix("rtx").unwrap_or(&word);
            if let Some(gib) = word.strip_suffix("gb").and_then(|number| number.parse().ok()) {
                memory = Some(Size::gib(gib));
            } else if EDITIONS.contains(&word) {
                editions = format!("{editions}-{word}");
            } else if !word.is_empty() && !BRANDS.contains(&word) {
                model.get_or_insert_with(|| word.to_owned());
            }
        }
        let model = model.ok_or_else(|| {
            Invalid(format!("`{text}` names no GPU model; write one such as a10, l40s or h100"))
        })?;
        Ok(Self { model: model + &editions, memory })
    }
}

impl fmt::Display for GpuName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.memory {
            Some(memory) => write!(f, "{}-{}gb", self.model, memory.as_mib() / 1024),
            None => f.write_str(&self.model),
        }
    }
}

impl TryFrom<String> for GpuName {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<GpuName> for String {
    fn from(name: GpuName) -> Self {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_counts_as_the_size_it_is_sold_as() {
        let cards = [(15_109, 16), (22_888, 24), (24_564, 24), (45_776, 48), (81_559, 80)];
        for (reported, sold) in cards.into_iter().chain([(95_830, 94), (143_771, 141)]) {
            assert_eq!(Accelerator::from_device("x", Size::mib(reported)).memory, Size::gib(sold));
        }
        assert_eq!(Accelerator::from_device("x", Size::mib(28_000)).memory, Size::mib(28_000));
    }

    #[test]
    fn names_match_offers_and_devices_alike() {
        let matches = |name: &str, id: &str, gib| {
            let name: GpuName = name.parse().unwrap();
            assert_eq!(name.to_string().parse(), Ok(name.clone()));
            name.matches(&Accelerator::from_device(id, Size::gib(gib)))
        };
        assert!(matches("A100", "nvidia-tesla-a100", 40));
        assert!(matches("a100-80GB", "NVIDIA A100-SXM4-80GB", 80));
        assert!(matches("RTX 4090 (24 GB)", "NVIDIA GeForce RTX 4090", 24));
        assert!(matches("rtx4090", "nvidia-rtx-4090-24gb", 24));
        assert!(matches("nvidia-rtx6000-24gb", "Quadro RTX 6000", 24));
        assert!(!matches("a100-80gb", "nvidia-tesla-a100", 40));
        assert!(!matches("a10", "nvidia-a100-80gb", 80));
        assert!(!matches("l40", "NVIDIA L40S", 48));
        assert!(!matches("rtx6000", "NVIDIA RTX 6000 Ada Generation", 48));
        assert!("nvidia".parse::<GpuName>().is_err());
    }
}
