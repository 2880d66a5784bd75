//! Salad's catalogue and log types, and its errors.

use std::collections::BTreeMap;

use serde::Deserializer;
use stado_core::prelude::*;

use crate::{Priority, descriptor};

pub(crate) const CREATE: &str = "create container group";
pub(crate) const READ: &str = "read container group";
pub(crate) const START: &str = "start container group";
pub(crate) const DELETE: &str = "delete container group";

/// The error kind of a create whose name is taken. No other error has this kind.
pub(crate) const NAME_CONFLICT: ErrorKind = ErrorKind::Unsupported;

#[derive(Debug, Deserialize)]
pub(crate) struct GpuClass {
    pub(crate) id: String,
    pub(crate) name: String,
    prices: Option<Vec<Price>>,
    #[serde(default, deserialize_with = "above_zero")]
    pub(crate) gpu_count: Option<u32>,
    pub(crate) min_vcpu: Option<u32>,
    #[serde(default, deserialize_with = "above_zero")]
    pub(crate) max_vcpu: Option<u32>,
    /// In MiB, like `max_ram`.
    pub(crate) min_ram: Option<u64>,
    #[serde(default, deserialize_with = "above_zero")]
    pub(crate) max_ram: Option<u64>,
    /// In bytes, like `max_storage`.
    pub(crate) min_storage: Option<u64>,
    #[serde(default, deserialize_with = "above_zero")]
    pub(crate) max_storage: Option<u64>,
}

#[derive(Debug, Deserialize)]
struct Price {
    #[serde(default, deserialize_with = "priority")]
    priority: Option<Priority>,
    price: Option<String>,
}

impl GpuClass {
    pub(crate) fn price(&self, priority: Priority) -> Option<Money> {
        let quoted = self.prices.iter().flatten().find(|price| price.priority == Some(priority))?;
        quoted.price.as_ref()?.parse().ok()
    }
}

/// Reads a bound of zero as no bound.
fn above_zero<'de, D, T>(field: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default + PartialEq,
{
    Ok(Option::deserialize(field)?.filter(|bound| *bound != T::default()))
}

/// Reads a priority, which arrives as a name or as a rank.
pub(crate) fn priority<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Priority>, D::Error> {
    let value = Value::deserialize(field)?;
    Ok(match value.as_u64() {
        Some(1) => Some(Priority::High),
        Some(2) => Some(Priority::Medium),
        Some(3) => Some(Priority::Low),
        Some(4) => Some(Priority::Batch),
        _ => Priority::deserialize(value).ok(),
    })
}

#[derive(Deserialize)]
pub(crate) struct LogEntry {
    text_log: Option<String>,
    json_log: Option<Value>,
}

impl LogEntry {
    pub(crate) fn into_line(self) -> Option<String> {
        let text = self.text_log.filter(|text| !text.is_empty());
        Some(format!("{}\n", text.or_else(|| Some(self.json_log?.to_string()))?.trim_end()))
    }
}

#[derive(Deserialize)]
struct Problem {
    #[serde(rename = "type")]
    code: Option<String>,
    title: Option<String>,
    detail: Option<String>,
    errors: Option<BTreeMap<String, Value>>,
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify).in_header("salad-api-key");

fn classify(request: &Request, response: &Response) -> Refusal {
    let status = response.status();
    let text = response.text();
    let problem = response.json::<Problem>();
    // The proxy responds in HTML or plain text, which proves nothing about the key or group.
    if problem.is_none() && !text.trim().is_empty() && status != 401 {
        let summary = format!("the answer is not from Salad's API: {text}");
        return Refusal::new(ErrorKind::Unexpected, summary);
    }
    let (code, summary) = problem.map_or((String::new(), text), Problem::explain);
    let advised = |fix: &str| Refusal::new(ErrorKind::InvalidConfig, format!("{fix}: {summary}"));
    let kind = match (status, code.as_str(), request.operation()) {
        (_, "no_credits_available", _) => ErrorKind::NoCredit,
        (_, code, _) if code.ends_with("quota_exceeded") => ErrorKind::QuotaExceeded,
        (_, "name_conflict", CREATE) => NAME_CONFLICT,
        // The group's state has changed since it was read, so a retry may succeed.
        (
            _,
            "cannot_start_container_group_with_current_status" | "pending_update_in_progress",
            START | DELETE,
        ) => return Refusal::vendor_fault(summary),
        (401 | 403, ..) => ErrorKind::CredentialRefused,
        (404, _, READ | START | DELETE) => ErrorKind::NotFound,
        (404, ..) => return advised("check salad.organization and salad.project"),
        (400, _, CREATE) => return advised("check the image and the salad settings"),
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}

impl Problem {
    /// Returns the error code and the full message.
    fn explain(self) -> (String, String) {
        let fields =
            self.errors.into_iter().flatten().map(|(field, why)| format!("{field}: {why}"));
        // A type that is a URL only repeats the status.
        let code = self.code.filter(|code| !code.contains("://"));
        let bracketed = code.iter().map(|code| format!("({code})"));
        let summary: Vec<_> =
            self.detail.or(self.title).into_iter().chain(fields).chain(bracketed).collect();
        (code.unwrap_or_default(), summary.join(" "))
    }
}
