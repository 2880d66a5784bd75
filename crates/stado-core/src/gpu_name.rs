//! GPU names, as people, vendors and drivers write them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Size};

const BRANDS: [&str; 7] = ["nvidia", "amd", "tesla", "geforce", "quadro", "instinct", "gtx"];
/// Words that make a different model with the same number.
const EDITIONS: [&str; 5] = ["ada", "ti", "super", "pro", "laptop"];
/// Words in full product names that do not distinguish cards.
const FILLERS: [&str; 7] = ["grid", "gpu", "generation", "edition", "blackwell", "tensor", "core"];
/// The models that are made as SXM modules, each with its socket.
const SOCKETS: [(&str, &str); 10] = [
    ("p100", "sxm2"),
    ("v100", "sxm2"),
    ("a100", "sxm4"),
    ("a800", "sxm4"),
    ("h20", "sxm5"),
    ("h100", "sxm5"),
    ("h800", "sxm5"),
    ("h200", "sxm5"),
    ("b200", "sxm6"),
    ("b300", "sxm6"),
];

/// A form factor or edition of a GPU model. All variants share the model's quota key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Variant {
    /// An SXM module.
    Sxm,
    /// A PCIe card, other than an NVL.
    Pcie,
    /// An NVL card.
    Nvl,
    /// The Server Edition of an RTX PRO.
    Server,
    /// The Workstation Edition of an RTX PRO.
    Workstation,
    /// The Max-Q edition of an RTX PRO.
    MaxQ,
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A GPU as a person names it: `a100`, `RTX 4090`, `a100-80gb`, `h100-sxm` or `nvidia-h100-80gb`.
/// Several names with commas between them mean any one of those.
///
/// A name without a memory size or a variant matches every size or variant of that model.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(try_from = "String", into = "String")]
pub struct GpuName {
    /// Never empty.
    choices: Vec<Card>,
}

impl GpuName {
    pub(crate) fn matches_card(&self, card: &Card, memory: Size) -> bool {
        self.choices.iter().any(|choice| choice.describes(card, memory))
    }

    /// The model alone, without maker, memory or variant. Of several, it is the first.
    pub fn model(&self) -> &str {
        self.choices.first().map_or("", |choice| &choice.model)
    }
}

/// The parts of one GPU name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Card {
    pub model: String,
    pub memory: Option<Size>,
    pub variant: Option<Variant>,
    /// Every other word, such as the `xtx` of `rx-7900-xtx`. A matching card has them all.
    others: BTreeSet<String>,
}

impl Card {
    /// Parses a name from a vendor or a driver, without validating it.
    pub fn read(name: &str) -> Option<Self> {
        Words::parse(name).into_card()
    }

    /// Parses a name that a user typed, and rejects an ambiguous one.
    fn parse(text: &str) -> Result<Self, Invalid> {
        let refusal = |problem: String| Err(Invalid(format!("`{text}` {problem}")));
        let is_expected = |c: &char| c.is_ascii_alphanumeric() || " \t-_.()".contains(*c);
        if let Some(other) = text.chars().find(|c| !is_expected(c)) {
            return refusal(format!(
                "has {other:?} in a GPU name; write one model, as in h100, or several with commas \
                 between them, as in a10,a100"
            ));
        }
        let words = Words::parse(text);
        if !words.is_slice() && words.sizes.iter().any(|size| *size != words.sizes[0]) {
            return refusal("names two memory sizes; keep one, as in a100-80gb".to_owned());
        }
        if let [first, second, ..] = words.variants()[..] {
            return refusal(format!("names two variants, {first} and {second}; keep one"));
        }
        if let Some(word) = words.stray_number() {
            return refusal(format!(
                "has `{word}` beside its model; write a size as in a100-80gb, a count as in \
                 a100:8, or a choice of models as in a10,a100"
            ));
        }
        match words.into_card() {
            Some(card) => Ok(card),
            None => refusal("names no GPU model; write one such as a10, l40s or h100".to_owned()),
        }
    }

    /// Whether `card`, which has `memory`, matches every part of this name.
    fn describes(&self, card: &Self, memory: Size) -> bool {
        (self.model == card.model || self.model == card.sold_as())
            && self.memory.is_none_or(|named| named == memory)
            && self.variant.is_none_or(|named| card.is_variant(named))
            && self.others.is_subset(&card.others)
    }

    /// The model that vendors sell it as, where its driver has another name.
    pub fn sold_as(&self) -> &str {
        match self.model.as_str() {
            "a10g" => "a10",
            "a100d" => "a100",
            model => model,
        }
    }

    fn is_variant(&self, variant: Variant) -> bool {
        let model = self.sold_as();
        let is_module = socket(model).is_some() || model.starts_with(['g', 'm']);
        match variant {
            _ if self.variant == Some(variant) => true,
            Variant::Pcie => !is_module,
            // These models are SXM unless their name says otherwise.
            Variant::Sxm => self.variant.is_none() && ["h200", "b200", "b300"].contains(&model),
            _ => false,
        }
    }

    /// The variant of this model that `text`, such as a machine type, names.
    pub fn variant_in(&self, text: &str) -> Option<Variant> {
        let mut words = Words::parse(text);
        words.rest.insert(0, self.model.clone());
        // In a machine type, "server" says nothing of a card that has no such edition.
        let is_possible = |variant: &Variant| {
            self.model.ends_with("-pro")
                != [Variant::Sxm, Variant::Pcie, Variant::Nvl].contains(variant)
        };
        words.variants().into_iter().find(is_possible)
    }

    pub fn is_slice(&self) -> bool {
        self.others.contains("mig")
    }
}

fn socket(model: &str) -> Option<&'static str> {
    SOCKETS.iter().find(|(known, _)| *known == model).map(|(_, socket)| *socket)
}

/// The words of a name, grouped by meaning.
#[derive(Default)]
struct Words {
    sizes: Vec<Size>,
    editions: String,
    /// The model comes first.
    rest: Vec<String>,
}

impl Words {
    fn parse(name: &str) -> Self {
        let name = name.to_ascii_lowercase().replace("max-q", "maxq");
        let mut words = Self::default();
        let mut split = split(&name).peekable();
        while let Some(mut word) = split.next() {
            if is_number(&word) && split.next_if(|unit| unit == "gb" || unit == "gib").is_some() {
                word.push_str("gb");
            }
            let word = word.strip_prefix("rtx").unwrap_or(&word);
            if let Some(size) = words.size_in(word) {
                words.sizes.push(size);
            } else if EDITIONS.contains(&word) {
                words.editions = format!("{}-{word}", words.editions);
            } else if !word.is_empty() && !BRANDS.contains(&word) {
                words.rest.push(word.to_owned());
            }
        }
        // A lone word is the model, whatever it is.
        let is_descriptive = |word: &String| FILLERS.contains(&&**word) || variant(word).is_some();
        if let Some(model) = words.rest.iter().position(|word| !is_descriptive(word)) {
            words.rest[..=model].rotate_right(1);
            words.rest.retain(|word| !FILLERS.contains(&word.as_str()));
        }
        words
    }

    fn size_in(&self, word: &str) -> Option<Size> {
        // The `1g` of a slice's profile counts compute units.
        let may_be_short = !self.rest.is_empty() && !self.is_slice();
        let short = || word.strip_suffix("gib").or(word.strip_suffix('g')).filter(|_| may_be_short);
        word.strip_suffix("gb").or_else(short)?.parse().ok().map(Size::gib)
    }

    fn is_slice(&self) -> bool {
        self.rest.iter().any(|word| word == "mig")
    }

    /// The variants in the name, except those that another one implies.
    fn variants(&self) -> Vec<Variant> {
        let Some((model, others)) = self.rest.split_first() else { return Vec::new() };
        let mut named: BTreeSet<_> =
            others.iter().filter_map(|word| variant_of(model, word)).collect();
        if named.iter().any(|variant| ![Variant::Pcie, Variant::Sxm].contains(variant)) {
            named.remove(&Variant::Pcie);
        }
        if named.contains(&Variant::MaxQ) {
            named.remove(&Variant::Workstation);
        }
        named.into_iter().collect()
    }

    /// A second word with a digit, which may be meant as a count, a size or another model.
    fn stray_number(&self) -> Option<&str> {
        let model = self.rest.first().filter(|_| !self.is_slice())?;
        let is_profile = |word: &str| word.strip_suffix(['q', 'c']).is_some_and(is_number);
        let is_figure = |word: &&String| {
            word.contains(|c: char| c.is_ascii_digit())
                && variant_of(model, word).is_none()
                && !word.starts_with("hbm")
                && !is_profile(word)
        };
        let mut figures = self.rest.iter().filter(is_figure);
        let first = figures.next()?;
        let second = figures.next()?;
        let starts_with_count = first.strip_suffix('x').is_some_and(is_number);
        Some(if starts_with_count { first } else { second })
    }

    fn into_card(self) -> Option<Card> {
        let variant = self.variants().first().copied();
        let (model, others) = self.rest.split_first()?;
        // Another socket than the model's own is another card.
        let is_other_socket = |word: &str| {
            word.strip_prefix("sxm").is_some_and(|rest| !rest.is_empty())
                && socket(model) != Some(word)
        };
        let others =
            others.iter().filter(|word| variant_of(model, word).is_none() || is_other_socket(word));
        Some(Card {
            model: format!("{model}{}", self.editions),
            memory: self.sizes.last().copied(),
            variant,
            others: others.cloned().collect(),
        })
    }
}

pub(crate) fn split(name: &str) -> impl Iterator<Item = String> {
    name.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
}

fn is_number(word: &str) -> bool {
    word.parse::<u64>().is_ok()
}

fn variant(word: &str) -> Option<Variant> {
    Some(match word {
        "pcie" | "pci" => Variant::Pcie,
        "nvl" => Variant::Nvl,
        "server" | "se" => Variant::Server,
        "workstation" | "ws" => Variant::Workstation,
        "maxq" => Variant::MaxQ,
        _ if word.starts_with("sxm") => Variant::Sxm,
        _ => return None,
    })
}

/// The driver calls the H100 SXM `H100 80GB HBM3`.
fn variant_of(model: &str, word: &str) -> Option<Variant> {
    variant(word).or((model == "h100" && word == "hbm3").then_some(Variant::Sxm))
}

impl FromStr for GpuName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut choices = Vec::new();
        for name in text.split(',').map(str::trim) {
            let card = Card::parse(name)?;
            let is_count = card.model.trim_matches('x').parse::<u8>().is_ok();
            if text.contains(',') && (is_count || variant(&card.model).is_some()) {
                return Err(Invalid(format!(
                    "`{name}` in `{text}` is not a GPU model; a comma separates whole names, as in \
                     a100-sxm,h100-sxm"
                )));
            }
            if !choices.contains(&card) {
                choices.push(card);
            }
        }
        Ok(Self { choices })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.model)?;
        if let Some(variant) = self.variant {
            write!(f, "-{variant}")?;
        }
        // First, since it changes how the words after it are read.
        if self.is_slice() {
            f.write_str("-mig")?;
        }
        for word in self.others.iter().filter(|word| *word != "mig") {
            write!(f, "-{word}")?;
        }
        match self.memory {
            Some(memory) => write!(f, "-{}gb", memory.as_mib() / 1024),
            None => Ok(()),
        }
    }
}

impl fmt::Display for GpuName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.choices.iter().map(Card::to_string).collect();
        f.write_str(&names.join(","))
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
    use crate::Accelerator;

    fn matches(name: &str, device: &str, gib: u64) -> bool {
        let name: GpuName = name.parse().unwrap();
        assert_eq!(name.to_string().parse(), Ok(name.clone()));
        name.matches(&Accelerator::from_device(device, Size::gib(gib)))
    }

    #[test]
    fn names_match_offers_and_devices_alike() {
        assert!(matches("A100", "nvidia-tesla-a100", 40));
        assert!(matches("a100-80GB", "NVIDIA A100-SXM4-80GB", 80));
        assert!(matches("A100 80G", "NVIDIA A100-SXM4-80GB", 80));
        assert!(matches("RTX 4090 (24 GB)", "NVIDIA GeForce RTX 4090", 24));
        assert!(matches("rtx4090", "nvidia-rtx-4090-24gb", 24));
        assert!(matches("nvidia-rtx6000-24gb", "Quadro RTX 6000", 24));
        assert!(matches("a10", "NVIDIA A10G", 24));
        assert!(!matches("a10g", "NVIDIA A10", 24));
        assert!(!matches("a100-80gb", "nvidia-tesla-a100", 40));
        assert!(!matches("a100-80g", "nvidia-tesla-a100", 40));
        assert!(!matches("a10", "nvidia-a100-80gb", 80));
        assert!(!matches("l40", "NVIDIA L40S", 48));
        assert!(!matches("rtx6000", "NVIDIA RTX 6000 Ada Generation", 48));
    }

    #[test]
    fn a_variant_matches_only_itself() {
        let cards = [
            ("h100-sxm", "NVIDIA H100 80GB HBM3"),
            ("h100-pcie", "NVIDIA H100 PCIe"),
            ("h100-nvl", "NVIDIA H100 NVL"),
            ("SXM4 A100", "NVIDIA A100-SXM4-80GB"),
            ("a100-pcie", "NVIDIA A100 80GB PCIe"),
            ("h200-sxm5", "NVIDIA H200"),
            ("h200-nvl", "NVIDIA H200 NVL"),
            ("l40s-pcie", "NVIDIA L40S"),
            ("rtx-pro-6000-se", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
            ("RTX PRO 6000 WS", "NVIDIA RTX PRO 6000 Blackwell Workstation Edition"),
            ("rtx-pro-6000-max-q", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"),
            ("titan-v", "NVIDIA TITAN V"),
            ("titan-xp", "NVIDIA TITAN Xp"),
            ("a40-24q", "NVIDIA A40-24Q"),
        ];
        for (name, own) in cards {
            assert!(matches(own, own, 80), "{own}");
            for (_, device) in cards {
                assert_eq!(matches(name, device, 80), device == own, "{name} and {device}");
            }
        }
        assert!(!matches("h100-sxm", "nvidia-h100-80gb", 80));
        assert!(!matches("h100-sxm4", "NVIDIA H100 80GB HBM3", 80));
        assert!(!matches("h100-fast", "NVIDIA H100 80GB HBM3", 80));
    }

    #[test]
    fn a_slice_is_named_by_its_card_its_size_or_its_profile() {
        let slice = "NVIDIA A100-SXM4-40GB MIG 1g.5gb";
        for name in ["a100", "a100-5gb", "a100-mig-1g.5gb", slice] {
            assert!(matches(name, slice, 5), "{name}");
        }
        assert!(!matches("a100-40gb", slice, 5));
    }

    #[test]
    fn a_list_means_any_of_its_names() {
        assert!(matches("a10, a100-80gb", "NVIDIA A10", 24));
        assert!(matches("a10, a100-80gb", "NVIDIA A100 80GB PCIe", 80));
        assert!(!matches("a10, a100-80gb", "NVIDIA A100-PCIE-40GB", 40));
    }

    #[test]
    fn a_name_that_could_be_misunderstood_is_refused() {
        for (name, problem) in [
            ("nvidia", "names no GPU model"),
            ("A100-8", "has `8` beside"),
            ("a100-80", "has `80` beside"),
            ("8x H100", "has `8x` beside"),
            ("h100 x8", "has `x8` beside"),
            ("a10 a100", "has `a100` beside"),
            ("a10|a100", "has '|'"),
            ("h100:8", "has ':'"),
            ("a100+", "has '+'"),
            ("a100-40gb-80gb", "two memory sizes"),
            ("a100-sxm-pcie", "two variants"),
            ("a10,", "names no GPU model"),
            ("a100,80gb", "names no GPU model"),
            ("h100,sxm", "is not a GPU model"),
            ("h100,8", "is not a GPU model"),
        ] {
            let refusal = name.parse::<GpuName>().unwrap_err().to_string();
            assert!(refusal.contains(problem), "{name}: {refusal}");
        }
    }

    #[test]
    fn names_that_the_first_release_stored_read_as_they_were() {
        for stored in ["a100-80gb", "6000-pro", "4070-ti-super-16gb", "8x", "sxm", "grid", "80g"] {
            assert_eq!(stored.parse::<GpuName>().unwrap().to_string(), stored);
        }
    }
}
