//! CUDA version numbers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;

/// A version of CUDA, such as 12.4. A driver runs programs built for its own and for all before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(try_from = "String", into = "String")]
pub struct CudaVersion {
    major: u8,
    minor: u8,
}

impl FromStr for CudaVersion {
    type Err = Invalid;

    /// Ignores a third number, since drivers do not distinguish patch releases.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers: Result<Vec<u8>, _> = text.trim().split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major]) => Ok(Self { major, minor: 0 }),
            Ok(&[major, minor] | &[major, minor, _]) => Ok(Self { major, minor }),
            _ => Err(Invalid(format!("`{text}` is not a CUDA version; write it as 12.4"))),
        }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl TryFrom<String> for CudaVersion {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<CudaVersion> for String {
    fn from(version: CudaVersion) -> Self {
        version.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let version = |text: &str| text.parse::<CudaVersion>();
        assert!(version("12.10").unwrap() > version("12.4.1").unwrap());
        assert_eq!(version(" 13").unwrap().to_string(), "13.0");
        assert!(["", "12.", "v12", "12,4"].iter().all(|text| version(text).is_err()));
    }
}
