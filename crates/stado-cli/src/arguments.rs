//! Parsers for the flag values that several commands share.

use anyhow::{Result, anyhow};
use stado_content::Discard;
use stado_core::Money;
use stado_model::Change;
use stado_options::values::{self, ValueError};

pub fn budget(text: &str) -> Result<Change<Money>> {
    or_none(text, values::budget)
}

pub fn job_count(text: &str) -> Result<Change<u32>> {
    or_none(text, values::job_count)
}

pub fn pattern(text: &str) -> Result<String> {
    Discard::new(&[text.to_owned()])?;
    Ok(text.to_owned())
}

fn or_none<T>(text: &str, parse: fn(&str) -> Result<T, ValueError>) -> Result<Change<T>> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(Change::Lift);
    }
    parse(text).map(Change::Set).map_err(|problem| anyhow!("{problem}; none lifts the limit"))
}
