//! Sets of environment variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub const OUTPUT_VARIABLE: &str = "STADO_OUTPUT_DIR";
pub const CHECKPOINT_VARIABLE: &str = "STADO_CHECKPOINT_DIR";

pub type Environment = BTreeMap<OsString, OsString>;

/// Reads the output of `env -0`.
pub fn parse_listing(listing: &[u8]) -> Environment {
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    listing.split(|byte| *byte == 0).filter_map(variable).collect()
}

/// Whether `text` contains one of `values`. Values short enough to match by chance are ignored.
pub fn contains_any<'a>(text: &OsStr, values: impl IntoIterator<Item = &'a String>) -> bool {
    let text = text.to_string_lossy();
    let mut values = values.into_iter().map(|value| value.trim());
    values.any(|value| value.len() >= 8 && text.contains(value))
}
