//! The range of job indexes that a batch has.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::SpecError;

/// The indexes of a batch, both ends included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct IndexRange {
    first: u32,
    last: u32,
}

impl IndexRange {
    pub const MAX_JOBS: u32 = 1_000_000;

    /// None if it would be empty, or too long.
    pub fn new(first: u32, last: u32) -> Option<Self> {
        (last.checked_sub(first)? < Self::MAX_JOBS && last < u32::MAX)
            .then_some(Self { first, last })
    }

    pub fn first(self) -> u32 {
        self.first
    }

    pub fn last(self) -> u32 {
        self.last
    }

    pub fn count(self) -> u32 {
        self.last - self.first + 1
    }

    pub fn indexes(self) -> std::ops::RangeInclusive<u32> {
        self.first..=self.last
    }
}

impl FromStr for IndexRange {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let index = |part: &str| part.trim().parse::<u32>().ok().filter(|index| *index < u32::MAX);
        let ends = text.split_once('-').and_then(|(a, b)| Some((index(a)?, index(b)?)));
        let (first, last) = ends
            .filter(|(first, last)| first <= last)
            .ok_or_else(|| SpecError::InvalidRange(text.to_owned()))?;
        if last - first >= Self::MAX_JOBS {
            return Err(SpecError::TooManyJobs(format!("`{text}`")));
        }
        Ok(Self { first, last })
    }
}

impl TryFrom<String> for IndexRange {
    type Error = SpecError;

    fn try_from(text: String) -> Result<Self, SpecError> {
        text.parse()
    }
}

impl From<IndexRange> for String {
    fn from(range: IndexRange) -> Self {
        format!("{}-{}", range.first, range.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_both_ends_and_has_a_limit() {
        let count = |text: &str| text.parse::<IndexRange>().map(IndexRange::count);
        assert_eq!(count("1-500"), Ok(500));
        assert_eq!(count("1 - 1000000"), Ok(1_000_000));
        assert!(count("0-1000000").unwrap_err().to_string().contains("more than 1,000,000 jobs"));
        for text in ["5", "5-1", "-1-5", "a-b", "4294967295-4294967295"] {
            assert!(count(text).unwrap_err().to_string().contains("is not a range"), "{text}");
        }
    }
}
