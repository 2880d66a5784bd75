//! Machine names, which identify the deployment that owns them:
//! `<prefix>-<accel>-<tick>-<n>-<mark>`.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

use crate::{Invalid, Offer};

/// The strictest limit among the vendors.
const MAX_NAME_LENGTH: usize = 50;
const MAX_PREFIX_LENGTH: usize = 22;
const TICK_DIGITS: usize = 10;

/// The start of every agent machine's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prefix(String);

/// The suffix that identifies a deployment's machines: a letter and three letters or digits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark(String);

/// One deployment's way of naming machines.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Naming {
    pub prefix: Prefix,
    pub mark: Mark,
}

/// The owner of a machine, according to its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owner {
    /// An agent of this deployment.
    Ours,
    /// An agent of the deployment with this mark.
    Foreign(Mark),
    /// Not an agent: its name lacks the prefix, or does not have the complete format.
    Unrelated,
}

impl Naming {
    /// The name of the `serial`th machine. The accelerator is shortened as far as needed for the
    /// name to fit every vendor.
    pub fn name(&self, offer: &Offer, now: Timestamp, serial: u64) -> String {
        let key = offer.quota_key().to_lowercase();
        let without_maker = key.strip_prefix("nvidia-").or(key.strip_prefix("amd-"));
        let accelerator =
            without_maker.unwrap_or(&key).trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let accelerator = if accelerator.is_empty() { "gpu" } else { accelerator };
        let tail = format!("-{}-{serial}-{}", now.as_second(), self.mark);
        let head: String = format!("{}-{accelerator}", self.prefix)
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
            .take(MAX_NAME_LENGTH.saturating_sub(tail.len()).max(self.prefix.0.len()))
            .collect();
        format!("{}{tail}", head.trim_end_matches('-'))
    }

    pub fn owner(&self, name: &str) -> Owner {
        self.prefix.owner(name, Some(&self.mark))
    }
}

impl Prefix {
    /// The owner of the machine `name`, for a deployment that has the mark `ours` or has none yet.
    ///
    /// The prefix is not enough, since people use it too, as in `ci-runner-01`. The name must have
    /// the complete format, in which only the mark is optional.
    pub fn owner(&self, name: &str, ours: Option<&Mark>) -> Owner {
        let Some(Parts { head, mark, .. }) = Parts::parse(name) else { return Owner::Unrelated };
        let has_accelerator = head.strip_prefix(&self.0).is_some_and(|rest| rest.starts_with('-'));
        match mark {
            // Shortening a name can leave nothing of its accelerator.
            Some(mark) if Some(&mark) == ours && (has_accelerator || head == self.0) => Owner::Ours,
            _ if !has_accelerator => Owner::Unrelated,
            Some(mark) => Owner::Foreign(mark),
            None => Owner::Ours,
        }
    }
}

/// A name that ends in `-<tick>-<n>`, with or without a mark after that.
struct Parts<'a> {
    /// The prefix and the accelerator.
    head: &'a str,
    launched_at: Timestamp,
    mark: Option<Mark>,
}

impl<'a> Parts<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (before, last) = name.rsplit_once('-').filter(|_| is_label(name))?;
        let mark = last.parse::<Mark>().ok();
        let unmarked = if mark.is_some() { before } else { name };
        let (rest, serial) = unmarked.rsplit_once('-')?;
        let (head, tick) = rest.rsplit_once('-').filter(|(_, tick)| tick.len() == TICK_DIGITS)?;
        plain_number(serial)?;
        let launched_at = Timestamp::from_second(plain_number(tick)?.try_into().ok()?).ok()?;
        Some(Self { head, launched_at, mark })
    }
}

/// Parses a number that has only digits and no leading zeros.
fn plain_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

/// When the machine called `name` was launched, if the name includes the time.
pub fn launched_at(name: &str) -> Option<Timestamp> {
    Parts::parse(name).map(|parts| parts.launched_at)
}

impl Mark {
    pub fn from_random(random: u32) -> Self {
        let places = [(26, 10), (36, 0), (36, 0), (36, 0)].into_iter();
        let characters = places.scan(random, |left, (choices, first)| {
            let digit = first + *left % choices;
            *left /= choices;
            char::from_digit(digit, 36)
        });
        Self(characters.collect())
    }
}

impl FromStr for Mark {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mark = text.to_ascii_lowercase();
        if mark.len() == 4 && is_label(&mark) && !mark.contains('-') {
            return Ok(Self(mark));
        }
        Err(Invalid(format!(
            "`{text}` is not a mark; write a letter and three letters or digits, such as k7x2"
        )))
    }
}

impl Default for Prefix {
    fn default() -> Self {
        Self("wisent-agent".to_owned())
    }
}

impl FromStr for Prefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() <= MAX_PREFIX_LENGTH && is_label(text) {
            return Ok(Self(text.to_owned()));
        }
        Err(Invalid(format!(
            "`{text}` cannot start a machine's name; write up to {MAX_PREFIX_LENGTH} lower-case \
             letters, digits and inner hyphens, beginning with a letter"
        )))
    }
}

/// Whether `text` is lower-case letters, digits and inner hyphens, with a letter first.
pub fn is_label(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && !text.ends_with('-')
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Accelerator, Size};

    fn naming(prefix: &str) -> Naming {
        Naming { prefix: prefix.parse().unwrap(), mark: "k7x2".parse().unwrap() }
    }

    fn offer(accelerator: &str) -> Offer {
        Offer::gpu("any", 1, Accelerator::new(accelerator, Size::gib(16)))
    }

    #[test]
    fn a_name_drops_the_maker_and_carries_its_launch_time() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let name = naming("wisent-agent").name(&offer("nvidia-a10"), now, 7);
        assert_eq!(name, "wisent-agent-a10-1800000000-7-k7x2");
        assert_eq!(launched_at(&name), Some(now));
        assert_eq!(launched_at("wisent-agent-l4-1800000000-0"), Some(now));
        assert_eq!(launched_at("wisent-agent-by-hand"), None);
    }

    #[test]
    fn every_name_fits_every_vendor_and_reads_back_as_ours() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        for prefix in ["a", "wisent-agent", "twenty-two-characters1"] {
            for accelerator in ["nvidia-tesla-v100-16gb", "Größe_2.0 (x)", "---"] {
                for serial in [1, 1000, 9_999_999_999] {
                    let name = naming(prefix).name(&offer(accelerator), now, serial);
                    assert!(name.len() <= MAX_NAME_LENGTH && is_label(&name), "{name}");
                    assert_eq!(naming(prefix).owner(&name), Owner::Ours, "{name}");
                    assert_eq!(launched_at(&name), Some(now), "{name}");
                }
            }
        }
    }

    #[test]
    fn only_another_mark_makes_a_prefixed_machine_foreign() {
        let naming = naming("wisent-agent");
        let foreign = Owner::Foreign("b000".parse().unwrap());
        assert_eq!(naming.owner("wisent-agent-a10-1800000000-7-b000"), foreign);
        assert_eq!(naming.owner("wisent-agent-l4-1800000000-1234"), Owner::Ours);
        assert_eq!(naming.owner("wisent-agents-database"), Owner::Unrelated);
        assert_eq!(naming.owner(""), Owner::Unrelated);
    }

    #[test]
    fn a_name_that_only_starts_with_the_prefix_is_unrelated() {
        let hand_made = [
            "ci",
            "ci-",
            "ci-jenkins",
            "ci-main",
            "ci-k7x2",
            "ci-runner-01",
            "ci-runner-01-k7x2",
            "ci-runner-1-2",
            "ci-backup-20270101-1",
            "ci-backup-1800000000",
            "ci-backup-1800000000-k7x2",
            "ci-backup-1800000000-01",
            "ci-backup-0180000000-1",
            "ci-1800000000-1",
            "ci-1800000000-1-test",
            "ci-a10-1800000000-7-k7x2-copy",
            "ci-a10-1800000000-7-K7X2",
            "ci-a10-1800000000-7-backup",
            "cix-a10-1800000000-7-k7x2",
        ];
        for name in hand_made {
            assert_eq!(naming("ci").owner(name), Owner::Unrelated, "{name}");
        }
    }

    #[test]
    fn every_random_number_makes_a_valid_mark() {
        for random in (0..=u32::MAX).step_by(9_999_991) {
            let mark = Mark::from_random(random);
            assert_eq!(mark.to_string().parse(), Ok(mark));
        }
    }
}
