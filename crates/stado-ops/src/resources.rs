//! A census of what the accounts hold. A provider that was not read is never shown as empty.

use std::collections::BTreeSet;

use futures_util::future::{join, join_all};
use serde::Serialize;
use stado_core::account::Asset;
use stado_core::registry::LOCAL;
use stado_protocol::ApiError;
use stado_store::Store;

use crate::{Instance, Inventory, Operator, Result};

#[derive(Debug)]
pub struct Census {
    pub compute: Vec<ComputeRow>,
    /// For the providers that list more than machines.
    pub assets: Vec<AssetRow>,
    /// The fence's refusal of the one provider that was asked for.
    pub refusal: Option<ApiError>,
    pub first_error: Option<ApiError>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Enumeration {
    Ok,
    Error,
    Blocked,
}

#[derive(Debug, Serialize)]
pub struct ComputeRow {
    pub provider: String,
    pub state: Enumeration,
    pub instance_count: Option<usize>,
    pub orphan_count: Option<usize>,
    /// Where the provider was not read, those that we have a record of.
    pub instances: Vec<Instance>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct AssetRow {
    pub provider: &'static str,
    pub state: Enumeration,
    pub assets: Option<Vec<Asset>>,
    pub error: Option<String>,
}

impl Operator<'_> {
    /// Writes nothing. The fence comes before any store or credential is read.
    pub async fn census(&self, only: Option<&str>) -> Result<Census> {
        let selection = &self.profile.selection;
        let only = only.map(|name| self.registry.canonical(name)).transpose()?;
        if let Some(provider) = only
            && let Err(refusal) = self.registry.admit(provider, selection)
        {
            let compute = vec![unread(provider, Enumeration::Blocked, refusal.to_string())];
            let refusal = Some(ApiError::from(refusal));
            return Ok(Census {
                compute,
                assets: Vec::new(),
                first_error: refusal.clone(),
                refusal,
            });
        }
        let assets = join_all(self.vendors(only)?.into_iter().map(|id| self.assets(id)));
        let database = self.home.database();
        let open = async || match self.profile.database {
            Some(_) => self.store().await,
            None => Store::open_to_read(&database).await.map_err(ApiError::broken),
        };
        let (inventory, assets) = join(self.inventory_from(only, open), assets).await;
        let inventory = inventory?;
        let compute = self.compute_rows(&inventory, only);
        let (assets, errors): (_, Vec<_>) = assets.into_iter().flatten().unzip();
        let first_error = inventory.first_error.or(errors.into_iter().flatten().next());
        Ok(Census { compute, assets, refusal: None, first_error })
    }

    /// A row for each provider that is enabled or fenced, or that holds a machine.
    pub(crate) fn compute_rows(
        &self,
        inventory: &Inventory,
        only: Option<&str>,
    ) -> Vec<ComputeRow> {
        let selection = &self.profile.selection;
        let configured = selection.enabled.iter().chain(&selection.disabled).copied();
        let holding = inventory.instances.iter().map(|instance| &*instance.provider);
        let providers = configured.chain(holding).filter(|id| *id != LOCAL && !self.sells(id));
        let providers = BTreeSet::from_iter(providers.filter(|id| only.is_none_or(|it| it == *id)));
        let row = |provider: &str| {
            let its = inventory.instances.iter().filter(|instance| instance.provider == provider);
            let instances: Vec<_> = its.cloned().collect();
            let error = inventory.errors.iter().find(|status| status.provider == provider);
            let row = match (self.registry.admit(provider, selection), error) {
                (Err(refusal), _) => unread(provider, Enumeration::Blocked, refusal.to_string()),
                (_, Some(status)) => unread(provider, Enumeration::Error, status.error.clone()),
                _ => ComputeRow {
                    instance_count: Some(instances.len()),
                    orphan_count: Some(instances.iter().filter(|it| it.orphan).count()),
                    error: None,
                    ..unread(provider, Enumeration::Ok, String::new())
                },
            };
            ComputeRow { instances, ..row }
        };
        providers.into_iter().map(row).collect()
    }

    /// An adapter that cannot be built is reported in its compute row.
    async fn assets(&self, provider: &'static str) -> Option<(AssetRow, Option<ApiError>)> {
        let read = self.adapter(provider).ok()?.assets?.assets().await;
        let state = if read.is_ok() { Enumeration::Ok } else { Enumeration::Error };
        let failure = read.as_ref().err().cloned().map(ApiError::from);
        let error = failure.as_ref().map(ToString::to_string);
        Some((AssetRow { provider, state, assets: read.ok(), error }, failure))
    }
}

fn unread(provider: &str, state: Enumeration, error: String) -> ComputeRow {
    ComputeRow {
        provider: provider.to_owned(),
        state,
        instance_count: None,
        orphan_count: None,
        instances: Vec::new(),
        error: Some(error),
    }
}
