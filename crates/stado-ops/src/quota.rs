use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stado_api::ApiError;
use stado_core::quota::{Overlay, Reservation};
use stado_core::settings::ProviderSettings;
use stado_core::{Accelerator, GpuName, Offer, text};
use stado_store::Key;

use crate::{Operator, Result, refused};

#[derive(Debug, Serialize)]
pub struct QuotaReport {
    pub quotas: Vec<QuotaRow>,
    pub warnings: Vec<String>,
}

/// In machines.
#[derive(Debug, Serialize)]
pub struct QuotaRow {
    pub provider: String,
    pub accel: String,
    pub total: u32,
    pub reserved: u32,
    pub used: u32,
    pub available: u32,
}

impl Operator<'_> {
    /// Every declared limit, and every kind of machine held without one.
    pub async fn quota(&self) -> Result<QuotaReport> {
        let overlay = self.overlay().await?;
        let machines = self.store().await?.open_machines().await.map_err(ApiError::broken)?;
        let mut used: BTreeMap<_, u32> =
            overlay.entries().map(|(p, key, _)| ((p, key), 0)).collect();
        for machine in machines.iter().filter(|machine| machine.is_held()) {
            if let Some(key) = &machine.quota_key {
                *used.entry((&machine.provider, key)).or_default() += 1;
            }
        }
        let quotas = used.into_iter().map(|((provider, key), used)| {
            let reservation = overlay.get(provider, key).unwrap_or_default();
            let (total, reserved) = (reservation.total.unwrap_or(0), reservation.reserved);
            let (provider, accel) = (provider.to_owned(), key.to_owned());
            QuotaRow {
                provider,
                accel,
                total,
                reserved,
                used,
                available: reservation.available(used).unwrap_or(0),
            }
        });
        let undeclared = self
            .profile
            .vendors
            .keys()
            .filter_map(|id| overlay.missing_section(self.registry.descriptor(id).ok()?));
        let misspelt = overlay.entries().filter_map(|(provider, key, _)| {
            let mut offers = self.offers(provider).ok()?;
            offers.extend(
                overlay.undeclared_offers(self.registry.descriptor(provider).ok()?, &offers),
            );
            let keys = || offers.iter().map(Offer::quota_key);
            let hint = text::suggestion(key, keys());
            (!keys().any(|offered| offered == key)).then(|| {
                format!("{provider}: no offer carries {key}{hint}, so its quota is unused")
            })
        });
        Ok(QuotaReport { quotas: quotas.collect(), warnings: undeclared.chain(misspelt).collect() })
    }

    /// Declares a limit, and keeps `reserved` as it was unless it is given. Returns the provider
    /// and accelerator as they were saved.
    pub async fn set_quota(
        &self,
        provider: &str,
        accelerator: &str,
        total: u32,
        reserved: Option<u32>,
    ) -> Result<(&'static str, String)> {
        let vendor = self.registry.descriptor(provider)?;
        let provider = vendor.id;
        let undeclared = Accelerator::from_id(&accelerator.trim().to_lowercase())
            .filter(|_| vendor.open_catalogue);
        let key = quota_key(provider, &self.offers(provider)?, accelerator)
            .or_else(|unknown| undeclared.map(|gpu| gpu.id).ok_or(unknown))?;
        let reservation = |overlay: &Overlay| {
            let reserved = reserved.or(overlay.get(provider, &key).map(|old| old.reserved));
            match reserved.unwrap_or(0) {
                reserved if reserved <= total => Ok(Reservation { total: Some(total), reserved }),
                reserved => Err(refused(format!(
                    "{reserved} reserved is more than a total of {total}; lower --reserved"
                ))),
            }
        };
        // Once before any folder is made, so that a refusal leaves nothing behind.
        reservation(&self.overlay().await?)?;
        self.home.create().map_err(ApiError::misconfigured)?;
        let objects = self.objects();
        let _editing = objects.lock(&Key::overlay()).await.map_err(ApiError::broken)?;
        let mut overlay = self.overlay().await?;
        overlay.set(provider, &key, reservation(&overlay)?);
        let write = move |to: &mut dyn std::io::Write| {
            writeln!(to, "{}", serde_json::to_string_pretty(&overlay)?)
        };
        objects.put(&Key::overlay(), write).await.map_err(ApiError::broken)?;
        Ok((provider, key))
    }

    async fn overlay(&self) -> Result<Overlay> {
        self.objects().overlay(self.registry).await.map_err(ApiError::misconfigured)
    }

    pub(crate) fn offers(&self, provider: &str) -> Result<Vec<Offer>> {
        let descriptor = self.registry.descriptor(provider)?;
        Ok(match self.profile.vendors.get(descriptor.id) {
            Some(Ok(settings)) => settings.offers(descriptor).map_err(ApiError::misconfigured)?,
            _ => ProviderSettings::default()
                .offers(descriptor)
                .unwrap_or_else(|_| descriptor.offers.clone()),
        })
    }
}

/// The one quota key that `typed` can mean: `a10` will do for `nvidia-a10`.
fn quota_key(provider: &str, offers: &[Offer], typed: &str) -> Result<String> {
    let keys: BTreeSet<&str> = offers.iter().map(Offer::quota_key).collect();
    if let Some(key) = keys.iter().find(|key| key.eq_ignore_ascii_case(typed.trim())) {
        return Ok((*key).to_owned());
    }
    let name = typed.parse::<GpuName>().ok();
    let accelerators = offers.iter().filter_map(|offer| offer.accelerator.as_ref());
    let meant: BTreeSet<&str> = accelerators
        .filter(|accelerator| name.as_ref().is_some_and(|name| name.matches(accelerator)))
        .map(|accelerator| accelerator.id.as_str())
        .collect();
    match Vec::from_iter(meant).as_slice() {
        [key] => Ok((*key).to_owned()),
        [] => Err(refused(format!(
            "{provider} offers no `{typed}`{}; it has {}, and {provider}.offers adds more",
            text::suggestion(typed, keys.iter().copied()),
            Vec::from_iter(keys.iter().copied()).join(", ")
        ))),
        several => Err(refused(format!("`{typed}` could be {}; name one", several.join(" or ")))),
    }
}
