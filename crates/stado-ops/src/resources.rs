//! Counts what the vendors' accounts hold. A provider that was not read is never shown as empty.

use std::collections::BTreeSet;

use futures_util::future::{join, join_all};
use stado_core::registry::LOCAL;
use stado_protocol::{ApiError, AssetRow, ComputeRow, ListingState, Partial, Resources};

use crate::inventory::{Access, Listing};
use crate::{Operator, Result};

impl Operator {
    /// Writes nothing. The fence comes before any store or credential is read.
    pub async fn resources(&self, only: Option<&str>) -> Result<Partial<Resources>> {
        let selection = &self.profile.selection;
        let only = only.map(|name| self.registry.canonical(name)).transpose()?;
        if let Some(provider) = only
            && let Err(refusal) = self.registry.admit(provider, selection)
        {
            let compute =
                vec![row_without_counts(provider, ListingState::Blocked, refusal.to_string())];
            let refusal = Some(ApiError::from(refusal));
            let resources = Resources { compute, assets: Vec::new(), refusal: refusal.clone() };
            return Ok(Partial::new(resources, refusal));
        }
        let assets =
            join_all(Vec::from_iter(self.vendors(only)?.into_iter().map(|id| self.assets(id))));
        let (listing, assets) = join(self.listing(only, Access::ReadOnly), assets).await;
        let listing = listing?;
        let compute = self.compute_rows(&listing, only);
        let (assets, errors): (_, Vec<_>) = assets.into_iter().flatten().unzip();
        let error = listing.first_error().or(errors.into_iter().flatten().next());
        Ok(Partial::new(Resources { compute, assets, refusal: None }, error))
    }

    /// A row for each provider that is enabled or fenced, or that holds a machine.
    pub(crate) fn compute_rows(&self, listing: &Listing, only: Option<&str>) -> Vec<ComputeRow> {
        let selection = &self.profile.selection;
        let configured = selection.enabled.iter().chain(&selection.disabled).copied();
        let instances = || listing.machines.iter().map(|machine| &machine.instance);
        let in_use = instances().map(|instance| &*instance.provider);
        let providers =
            configured.chain(in_use).filter(|id| *id != LOCAL && !self.is_marketplace(id));
        let providers = BTreeSet::from_iter(providers.filter(|id| only.is_none_or(|it| it == *id)));
        let row = |provider: &str| {
            let instances: Vec<_> =
                instances().filter(|it| it.provider == provider).cloned().collect();
            let error = listing.errors.iter().find(|(id, _)| id == provider);
            let row = match (self.registry.admit(provider, selection), error) {
                (Err(refusal), _) => {
                    row_without_counts(provider, ListingState::Blocked, refusal.to_string())
                }
                (_, Some((_, error))) => {
                    row_without_counts(provider, ListingState::Error, error.to_string())
                }
                _ => ComputeRow {
                    instance_count: Some(instances.len()),
                    orphan_count: Some(instances.iter().filter(|it| it.orphan).count()),
                    error: None,
                    ..row_without_counts(provider, ListingState::Ok, String::new())
                },
            };
            ComputeRow { instances, ..row }
        };
        providers.into_iter().map(row).collect()
    }

    /// An adapter that cannot be built is reported in its compute row.
    async fn assets(&self, provider: &'static str) -> Option<(AssetRow, Option<ApiError>)> {
        let read = self.adapter(provider).ok()?.assets?.assets().await;
        let state = if read.is_ok() { ListingState::Ok } else { ListingState::Error };
        let failure = read.as_ref().err().cloned().map(ApiError::from);
        let error = failure.as_ref().map(ToString::to_string);
        Some((AssetRow { provider: provider.to_owned(), state, assets: read.ok(), error }, failure))
    }
}

fn row_without_counts(provider: &str, state: ListingState, error: String) -> ComputeRow {
    ComputeRow {
        provider: provider.to_owned(),
        state,
        instance_count: None,
        orphan_count: None,
        instances: Vec::new(),
        error: Some(error),
    }
}
