//! Joins several reasons into one line.

use std::fmt::Display;

pub fn join(reasons: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(reasons.into_iter().map(|reason| reason.to_string())).join("; ")
}

/// `before` followed by `detail`, or nothing if there is no detail.
pub fn optional(before: &str, detail: &Option<String>) -> String {
    detail.as_ref().map(|detail| format!("{before}{detail}")).unwrap_or_default()
}

/// `detail` in brackets, or nothing if there is no detail.
pub fn bracketed(detail: &Option<String>) -> String {
    detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default()
}
