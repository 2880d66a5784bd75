//! The reports behind `resources`, `overview` and `billing`. A provider that could not be read is
//! never shown as empty.

use std::collections::BTreeSet;

use futures_util::future::{join, join_all};
use jiff::Timestamp;
use stado_core::account::{Figure, Subject};
use stado_core::registry::LOCAL;
use stado_protocol::{
    ApiError, AssetRow, Billing, ComputeRow, FleetOverview, JobsOverview, ListingState, Overview,
    Partial, Resources, SpendReport, Statement, WaitingBatch,
};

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
    fn compute_rows(&self, listing: &Listing, only: Option<&str>) -> Vec<ComputeRow> {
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

    pub async fn overview(&self, coordinator_running: bool) -> Result<Partial<Overview>> {
        let (listing, quota) = join(self.listing(None, Access::Normal), self.quota(None)).await;
        let listing = listing?;
        let fleet = FleetOverview {
            providers: self.compute_rows(&listing, None),
            hosts: self.hosts(coordinator_running).await?.hosts,
        };
        let (quota, warnings, quota_error) = match quota {
            Ok(mut report) => {
                report.quotas.retain(|row| self.profile.selection.check(&row.provider).is_ok());
                (Some(report.quotas), report.warnings, None)
            }
            Err(error) => (None, vec![error.message.clone()], Some(error)),
        };
        let store = self.store().await?;
        let live = store.live().await.map_err(ApiError::broken)?;
        let counts = store.counts().await.map_err(ApiError::broken)?;
        let batches = live.batches.into_iter();
        let waiting =
            batches.filter_map(|it| Some(WaitingBatch { batch: it.id, reason: it.waiting? }));
        let jobs = JobsOverview { counts, queue: live.controls.queue, waiting: waiting.collect() };
        let now = Timestamp::now();
        let horizon = SpendReport::horizon(now);
        let billed = store.machines_billed_after(horizon).await.map_err(ApiError::broken)?;
        let spend = SpendReport::new(&billed, self.profile.budgets, now).now;
        let overview = Overview { coordinator_running, jobs, fleet, quota, spend, warnings };
        Ok(Partial::new(overview, listing.first_error().or(quota_error)))
    }

    /// Reads one provider, or all enabled ones concurrently.
    pub async fn billing(&self, only: Option<&str>) -> Result<Billing> {
        let statements = self.vendors(only)?.into_iter().map(|id| self.statement(id));
        Ok(Billing { providers: join_all(Vec::from_iter(statements)).await })
    }

    async fn statement(&self, provider: &str) -> Statement {
        let figures = match self.adapter(provider).map(|adapter| adapter.billing) {
            Ok(Some(billing)) => billing.figures().await,
            Ok(None) => Vec::new(),
            Err(error) => vec![Figure::unknown(Subject::Health, "account", error)],
        };
        Statement { provider: provider.to_owned(), figures }
    }
}
