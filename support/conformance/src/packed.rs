//! A container's script that travels in its variables.

use std::collections::BTreeMap;
use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;

/// The shell text in the variables, for tests to read. A machine runs the command alone.
pub(crate) fn unpacked(variables: &BTreeMap<String, String>) -> Option<String> {
    let packed = BASE64_STANDARD.decode(variables.values().cloned().collect::<String>()).ok()?;
    let mut script = String::new();
    GzDecoder::new(&packed[..]).read_to_string(&mut script).ok()?;
    Some(script)
}
