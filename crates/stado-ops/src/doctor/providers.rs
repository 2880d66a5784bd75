//! Checks one provider's credential and settings against the vendor.

use std::time::Duration;

use futures_util::future::join;
use serde_json::Value;
use stado_config::CredentialStore;
use stado_core::account::Limit;
use stado_core::descriptor::Ceiling;
use stado_core::gpu_cloud::{Machine, MachineState};
use stado_core::guide::Choices;
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, format_duration, text};
use stado_protocol::{ApiError, Check, ErrorCode};

use super::INSTALL;
use crate::{Operator, Result};

/// The time limit allows one call that times out, or a few slow ones.
const TIMEOUT_IN_CALLS: u32 = 2;
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CHOICES_SHOWN: usize = 12;

#[derive(Default)]
pub(super) struct ProviderProbe {
    pub provider: &'static str,
    pub checks: Vec<Check>,
    /// The machines that the vendor lists and that have not ended. None if it could not be read.
    pub machines: Option<Vec<Machine>>,
    /// The vendor's own limits, if they are the ceiling and it answers.
    pub limits: Vec<Limit>,
}

impl Operator {
    pub(super) async fn probe(&self, provider: &'static str) -> ProviderProbe {
        let id = format!("provider:{provider}");
        let probe_with =
            |check| ProviderProbe { provider, checks: vec![check], ..Default::default() };
        let vendor = match self.registry.descriptor(provider) {
            Ok(vendor) => vendor,
            Err(refusal) => {
                let remedy = format!("{INSTALL} --features {provider}");
                return probe_with(Check::fail(&id, refusal, remedy));
            }
        };
        let settings = match self.settings(provider) {
            Ok(settings) => settings,
            Err(error) => {
                return probe_with(Check::fail(&id, error, format!("stado setup {provider}")));
            }
        };
        let limit =
            TIMEOUT_IN_CALLS * settings.common.request_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT);
        let listed = with_timeout(limit, vendor, self.call_vendor(provider)).await;
        let mut probe = probe_with(match &listed {
            Ok((detail, _)) => Check::pass(&id, detail),
            Err(error) => Check::fail(&id, error, self.vendor_remedy(vendor, error)),
        });
        match listed {
            Ok((_, machines)) => probe.machines = Some(machines),
            // Further calls would fail in the same way.
            Err(error) if error.retryable || error.error_code == ErrorCode::Auth => return probe,
            Err(_) => {}
        }
        let limits = async {
            match vendor.ceiling {
                Ceiling::Limits => Ok(self.limits(provider).await),
                _ => Ok(Vec::new()),
            }
        };
        let compared = with_timeout(limit, vendor, self.compare_settings(vendor, &settings));
        let (compared, limits) = join(compared, with_timeout(limit, vendor, limits)).await;
        probe.limits = limits.unwrap_or_default();
        probe.checks.extend(compared.unwrap_or_else(|error| {
            let detail = format!("the settings could not be compared with the vendor's: {error}");
            Some(Check::warn(&format!("settings:{provider}"), detail, "stado doctor"))
        }));
        probe
    }

    /// Makes the call that the coordinator would make each tick.
    async fn call_vendor(&self, provider: &str) -> Result<(String, Vec<Machine>)> {
        const ACCEPTED: &str = "the credential is accepted";
        let adapter = self.adapter(provider)?;
        if let Some(marketplace) = adapter.marketplace {
            let standing = marketplace.standing().await?;
            return Ok((format!("{ACCEPTED}; the machine is {}", standing.machine), Vec::new()));
        }
        let mut machines = adapter.cloud.list().await?;
        machines.retain(|machine| machine.state != MachineState::Ended);
        Ok((format!("{ACCEPTED}; machines in the account: {}", machines.len()), machines))
    }

    /// Compares the settings with the vendor's lists of valid values. None if there is nothing to
    /// compare.
    async fn compare_settings(
        &self,
        vendor: &Descriptor,
        settings: &ProviderSettings,
    ) -> Result<Option<Check>> {
        let Some(build) = vendor.guide else { return Ok(None) };
        let guide = build(settings, self.credentials())?;
        let id = format!("settings:{}", vendor.id);
        let mut confirmed = Vec::new();
        for key in vendor.settings.iter().map(|setting| setting.key) {
            let Some(values) = settings.values.get(key).map(value_texts) else { continue };
            let Some(choices) = guide.choices(key).await? else { continue };
            let path = format!("{}.{key}", vendor.id);
            match values.iter().find(|value| !choices.lists(value)) {
                None => confirmed.push(path),
                // Stop here, since the valid values of later settings depend on this one.
                Some(wrong) if choices.is_complete => {
                    let corrected = corrected(&values, &choices);
                    let remedy = corrected.map(|value| self.setting_remedy(&path, &value));
                    let remedy = remedy.unwrap_or_else(|| format!("stado setup {}", vendor.id));
                    let detail = format!(
                        "{path} is `{wrong}`, which {} does not have; it has {}",
                        vendor.title,
                        list_choices(&choices)
                    );
                    return Ok(Some(Check::fail(&id, detail, remedy)));
                }
                Some(_) => {}
            }
        }
        let detail = format!("the vendor has what is set in {}", confirmed.join(", "));
        Ok((!confirmed.is_empty()).then(|| Check::pass(&id, detail)))
    }

    fn vendor_remedy(&self, vendor: &Descriptor, error: &ApiError) -> String {
        let endpoint = format!("{}.endpoint", vendor.id);
        match error.error_code {
            ErrorCode::Auth => self.credential_remedy(vendor),
            ErrorCode::Config => format!("stado setup {}", vendor.id),
            ErrorCode::RateLimit => "sleep 60 && stado doctor".to_owned(),
            _ if self.profile.values.contains_key(&endpoint) => {
                format!("stado config get {endpoint}")
            }
            _ => "stado doctor".to_owned(),
        }
    }

    fn credential_remedy(&self, vendor: &Descriptor) -> String {
        let put = format!("--role {} --type api-key", vendor.credential_role());
        match self.profile.credential_store {
            CredentialStore::Builtin => format!("stado credentials item put {put}"),
            CredentialStore::Skarbiec => {
                format!(r#"stado credentials item put --host "${{VAULT_HOST:-localhost}}" {put}"#)
            }
            CredentialStore::Env if vendor.platform_identity.is_some() => {
                self.setting_remedy("credentials.store", "builtin")
            }
            CredentialStore::Env => {
                let variables = vendor.credential_fields.iter().map(|field| vendor.env_var(field));
                let reads = variables.map(|name| format!("read -rs {name} && export {name} && "));
                String::from_iter(reads) + "stado coordinator stop"
            }
        }
    }
}

async fn with_timeout<T>(
    limit: Duration,
    vendor: &Descriptor,
    calls: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, calls).await.map_err(|_| {
        let problem = format!("{}: no answer within {}", vendor.title, format_duration(limit));
        ApiError::new(ErrorCode::Timeout, problem)
    })?
}

/// A setting's value, or each of a list's.
pub(super) fn value_texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(value_texts).collect(),
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}

/// The setting with each wrong value replaced by the one that was clearly meant, if there is one.
fn corrected(values: &[String], choices: &Choices) -> Option<String> {
    let listed = || choices.values.iter().map(|choice| choice.value.as_str());
    let only = listed().next().filter(|_| choices.values.len() == 1);
    let meant = values.iter().map(|value| match choices.lists(value) {
        true => Some(value.as_str()),
        false => text::nearest(value, listed()).or(only),
    });
    Some(meant.collect::<Option<Vec<_>>>()?.join(","))
}

fn list_choices(choices: &Choices) -> String {
    let shown = choices.values.iter().take(MAX_CHOICES_SHOWN).map(|choice| &*choice.value);
    let shown = Vec::from_iter(shown).join(", ");
    match choices.values.len() {
        0 => "none".to_owned(),
        1..=MAX_CHOICES_SHOWN => shown,
        count => format!("{shown} and {} more", count - MAX_CHOICES_SHOWN),
    }
}
