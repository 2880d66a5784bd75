//! The report behind `resources`. A provider that could not be read is never shown as empty.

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
            let compute = vec![self.compute_row(&Listing::default(), provider)];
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

    /// A row for each provider that is enabled or fenced, or that has a machine.
    pub(crate) fn compute_rows(&self, listing: &Listing, only: Option<&str>) -> Vec<ComputeRow> {
        let selection = &self.profile.selection;
        let configured = selection.enabled.iter().chain(&selection.disabled).copied();
        let in_use = listing.machines.iter().map(|machine| &*machine.instance.provider);
        let mut providers = BTreeSet::from_iter(configured.chain(in_use));
        providers.retain(|id| *id != LOCAL && !self.is_marketplace(id));
        providers.retain(|id| only.is_none_or(|only| only == *id));
        providers.into_iter().map(|id| self.compute_row(listing, id)).collect()
    }

    fn compute_row(&self, listing: &Listing, provider: &str) -> ComputeRow {
        let instances = listing.machines.iter().map(|machine| &machine.instance);
        let instances = Vec::from_iter(instances.filter(|it| it.provider == provider).cloned());
        let error = listing.errors.iter().find(|(id, _)| id == provider);
        let (state, error) = match (self.registry.admit(provider, &self.profile.selection), error) {
            (Err(refusal), _) => (ListingState::Blocked, Some(refusal.to_string())),
            (_, Some((_, error))) => (ListingState::Error, Some(error.to_string())),
            _ => (ListingState::Ok, None),
        };
        let orphans = instances.iter().filter(|instance| instance.orphan).count();
        let (instance_count, orphan_count) =
            error.is_none().then_some((instances.len(), orphans)).unzip();
        let provider = provider.to_owned();
        ComputeRow { provider, state, instance_count, orphan_count, instances, error }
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
