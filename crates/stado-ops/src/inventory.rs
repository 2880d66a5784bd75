//! The agent machines that vendors list, beside our records of them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use stado_core::Money;
use stado_core::descriptor::Boots;
use stado_core::gpu_cloud::{Machine, MachineState, SshAddress};
use stado_core::names::{self, Mark, Owner};
use stado_model::{Attempt, JobId, MachineRecord, WorkerId};
use stado_protocol::{ApiError, ErrorCode, MachineStatus, ProviderStatus, StrayMachine};
use stado_store::Store;

use crate::{ExpiredCapacity, Operator, Result, refused, release};

#[derive(Debug, Default, Serialize)]
pub struct Inventory {
    pub instances: Vec<Instance>,
    /// The providers that could not be read. Their machines may be missing above.
    pub errors: Vec<ProviderStatus>,
    pub expired_capacity: Vec<ExpiredCapacity>,
    #[serde(skip)]
    pub first_error: Option<ApiError>,
    /// This deployment's.
    #[serde(skip)]
    pub(crate) mark: Option<Mark>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Instance {
    pub provider: String,
    /// The vendor's; none while the answer to its launch is unknown.
    pub id: Option<String>,
    pub name: String,
    /// The vendor's word. For a machine that only we have a record of it is `unlisted`, `released`,
    /// or `unknown` while its vendor cannot be read.
    pub state: String,
    pub accel: Option<String>,
    pub usd_per_hour: Option<f64>,
    /// Why that price is only an estimate: its date, or the currency that it was converted from.
    pub price_note: Option<String>,
    pub age_seconds: Option<i64>,
    /// An agent of this deployment that we have no record of.
    pub orphan: bool,
    /// The mark of the other deployment that it belongs to.
    pub foreign: Option<String>,
    /// Whether that deployment's prefix may be a longer one that starts with ours.
    #[serde(skip)]
    pub may_have_longer_prefix: bool,
    /// A person's machine, at a vendor where no agent boots. It is released only by name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unmanaged: bool,
    /// The jobs that run on it.
    pub held_by: Vec<JobId>,
    pub ssh: Option<SshAddress>,
    pub record: Option<MachineStatus>,
    #[serde(skip)]
    pub(crate) stray: Option<StrayMachine>,
}

impl Operator<'_> {
    /// Lists one provider, or all that are enabled, at the same time. The fence comes before any
    /// store or credential is read.
    pub async fn inventory(&self, only: Option<&str>) -> Result<Inventory> {
        self.inventory_from(only, async || self.store().await).await
    }

    /// `open` is called for each read, as a store that is opened only to read sees no later change.
    pub(crate) async fn inventory_from(
        &self,
        only: Option<&str>,
        open: impl AsyncFn() -> Result<Store>,
    ) -> Result<Inventory> {
        let vendors = self.vendors(only)?;
        let only = only.and(vendors.first().copied());
        let store = open().await?;
        let mark = self.mark(&store).await.map_err(ApiError::broken)?;

        // A fenced provider that holds machines is named too, and gets the fence's refusal.
        let held = store.open_machines().await.map_err(ApiError::broken)?;
        let held = held.iter().filter(|record| record.is_held()).map(|record| &*record.provider);
        let providers = vendors.iter().copied().chain(held);
        let lists: BTreeMap<_, _> = (providers.filter(|id| only.is_none_or(|only| only == *id)))
            .map(|id| (id, async move { (id, self.list(id).await) }))
            .collect();
        let lists = join_all(lists.into_values()).await;
        // Read after the lists, so that a machine launched meanwhile is not taken for an orphan.
        let live = open().await?.live().await.map_err(ApiError::broken)?;

        let mut inventory = Inventory { mark: mark.clone(), ..Inventory::default() };
        for (provider, listed) in lists {
            let mut records: Vec<_> =
                live.machines.iter().filter(|m| m.is_held() && m.provider == provider).collect();
            let expired = records.iter().filter_map(|it| ExpiredCapacity::of(it, Timestamp::now()));
            inventory.expired_capacity.extend(expired);
            let absent = if listed.is_ok() { "unlisted" } else { "unknown" };
            let listed = listed.unwrap_or_else(|error| {
                let (provider, message) = (provider.to_owned(), error.message.clone());
                inventory.errors.push(ProviderStatus { provider, error: message });
                inventory.first_error.get_or_insert(error);
                Vec::new()
            });
            let vendor = self.registry.descriptor(provider);
            let has_no_agents = vendor.is_ok_and(|vendor| vendor.boots == Boots::Never);
            for machine in listed {
                let is_it = |record: &&MachineRecord| match record.vendor_id() {
                    Some(id) => id == machine.reference.id,
                    None => record.name == machine.name,
                };
                let record = records.iter().position(is_it).map(|at| records.remove(at));
                let mut instance = match (
                    record,
                    self.profile.instance_prefix.owner(&machine.name, mark.as_ref()),
                ) {
                    (Some(record), _) => Instance::recorded(record, &machine.word, &live.attempts),
                    (None, _) if machine.state == MachineState::Ended => continue,
                    (None, _) if has_no_agents => Instance {
                        unmanaged: true,
                        ..self.stray(provider, &machine, &Owner::Unrelated)
                    },
                    (None, Owner::Unrelated) => continue,
                    (None, owner) => self.stray(provider, &machine, &owner),
                };
                instance.id = Some(machine.reference.id);
                let price =
                    machine.price.filter(|_| !record.is_some_and(MachineRecord::is_stopped));
                instance.usd_per_hour = price.map(Money::as_dollars).or(instance.usd_per_hour);
                instance.ssh = machine.ssh;
                inventory.instances.push(instance);
            }
            inventory
                .instances
                .extend(records.iter().map(|m| Instance::recorded(m, absent, &live.attempts)));
        }
        Ok(inventory)
    }

    /// The machine with this id or name: a live one, or else the record of a released one.
    pub async fn instance(&self, name_or_id: &str) -> Result<Instance> {
        let inventory = self.inventory(None).await?;
        let found = inventory.find(name_or_id).cloned();
        if found.as_ref().is_err_and(|error| error.error_code != ErrorCode::Refused) {
            let records = self.store().await?.machines_called(name_or_id).await;
            if let Some(record) = records.map_err(ApiError::broken)?.last() {
                return Ok(Instance::recorded(record, record.phase.word(), &[]));
            }
        }
        found
    }

    async fn list(&self, provider: &str) -> Result<Vec<Machine>> {
        Ok(self.adapter(provider)?.cloud.list().await?)
    }

    fn stray(&self, provider: &str, machine: &Machine, owner: &Owner) -> Instance {
        let offers = self.offers(provider).unwrap_or_default();
        let offer =
            offers.iter().find(|o| Some(&o.instance_type) == machine.instance_type.as_ref());
        let (name, reference) = (machine.name.clone(), machine.reference.clone());
        Instance {
            accel: offer.map(|offer| offer.quota_key().to_owned()),
            age_seconds: machine.created_at.or(names::launched_at(&name)).map(age),
            orphan: *owner == Owner::Ours,
            may_have_longer_prefix: matches!(owner, Owner::Foreign(_))
                && release::may_have_longer_prefix(&name, &self.profile.instance_prefix, &offers),
            foreign: if let Owner::Foreign(mark) = owner { Some(mark.to_string()) } else { None },
            stray: Some(StrayMachine { provider: provider.to_owned(), name, reference }),
            ..Instance::named(provider, &machine.name, &machine.word)
        }
    }
}

fn age(since: Timestamp) -> i64 {
    Timestamp::now().duration_since(since).as_secs().max(0)
}

impl Instance {
    fn named(provider: &str, name: &str, state: &str) -> Self {
        Self {
            provider: provider.to_owned(),
            id: None,
            name: name.to_owned(),
            state: state.to_owned(),
            accel: None,
            usd_per_hour: None,
            price_note: None,
            age_seconds: None,
            orphan: false,
            foreign: None,
            may_have_longer_prefix: false,
            unmanaged: false,
            held_by: Vec::new(),
            ssh: None,
            record: None,
            stray: None,
        }
    }

    fn recorded(record: &MachineRecord, state: &str, attempts: &[Attempt]) -> Self {
        let offer = record.rental.as_ref().map(|rental| &rental.offer);
        let on_it =
            attempts.iter().filter(|attempt| attempt.worker == WorkerId::Machine(record.id));
        Self {
            id: record.vendor_id().map(str::to_owned),
            accel: record.quota_key.clone(),
            usd_per_hour: record.hourly_price().map(Money::as_dollars),
            price_note: offer
                .filter(|it| it.price == record.price)
                .and_then(|it| it.price_date.clone()),
            age_seconds: record.is_held().then(|| age(record.intended_at)),
            held_by: on_it.map(|attempt| attempt.id.job).collect(),
            record: Some(record.clone().into()),
            ..Self::named(&record.provider, &record.name, state)
        }
    }

    pub fn age(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.age_seconds?.try_into().ok()?))
    }
}

impl Inventory {
    /// A machine that is not found while a provider is unreadable gets that provider's error.
    pub(crate) fn find(&self, name_or_id: &str) -> Result<&Instance> {
        let called = |i: &&Instance| i.name == name_or_id || i.id.as_deref() == Some(name_or_id);
        match self.instances.iter().filter(called).collect::<Vec<_>>().as_slice() {
            [instance] => Ok(instance),
            [] => Err(self.first_error.clone().unwrap_or_else(|| {
                let problem = format!(
                    "no agent machine is called `{name_or_id}`; see `stado instances list`"
                );
                ApiError::new(ErrorCode::NotFound, problem)
            })),
            _ => Err(refused(format!("several machines are called `{name_or_id}`; give an id"))),
        }
    }
}
