//! A vendor's section, as its adapter takes it.

use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, parse_duration};

use crate::{ConfigError, Settings, offers};

impl Settings {
    /// The vendor's section, whether or not it is enabled, or why it cannot be used.
    pub fn of_vendor(&self, descriptor: &Descriptor) -> Result<ProviderSettings, String> {
        let vendor = self.so_far(descriptor).map_err(|error| error.to_string())?;
        let mut required = descriptor.settings.iter().filter(|setting| setting.required);
        if let Some(missing) = required.find(|setting| !vendor.values.contains_key(setting.key)) {
            return Err(descriptor.missing_setting(missing.key));
        }
        vendor.offers(descriptor)?;
        Ok(vendor)
    }

    /// As much of the vendor's section as is set.
    pub fn so_far(&self, descriptor: &Descriptor) -> Result<ProviderSettings, ConfigError> {
        let mut vendor = common(self, descriptor.id)?;
        for key in descriptor.settings.iter().map(|setting| setting.key) {
            let entry =
                self.get(&format!("{}.{key}", descriptor.id)).filter(|e| !e.value.is_null());
            vendor.values.extend(entry.map(|entry| (key.to_owned(), entry.value.clone())));
        }
        Ok(vendor)
    }
}

fn common(settings: &Settings, id: &str) -> Result<ProviderSettings, ConfigError> {
    let duration = |key| settings.optional(&format!("{id}.{key}"), parse_duration);
    let mut vendor = ProviderSettings::default();
    let common = &mut vendor.common;
    common.endpoint = settings.optional(&format!("{id}.endpoint"), str::parse)?;
    common.identity_endpoint =
        settings.optional(&format!("{id}.identity_endpoint"), str::parse)?.unwrap_or_default();
    common.launch_interval = duration("launch_interval")?;
    common.request_interval = duration("request_interval")?;
    common.request_timeout = duration("request_timeout")?;
    common.offers = settings.optional(&format!("{id}.offers"), offers::parse)?.unwrap_or_default();
    Ok(vendor)
}
