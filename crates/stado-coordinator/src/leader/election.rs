//! Leader election on a shared database, and the checks that a coordinator is able to take over.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use stado_config::{Home, Profile};
use stado_core::credential::CredentialSource;
use stado_core::registry::Registry;
use stado_protocol::{ApiError, random_key};
use stado_store::{Deployment, Key, Lease, LeaseHolder, Store, StoreError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::lease::{HeldLease, LeaseGuard, Moment, REGISTER_INTERVAL, register_if_due};
use crate::providers::accounts::account_digest;
use crate::shared::SharedResources;
use crate::storage::store_error;
use crate::{Result, identity};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A coordinator that competes for the lease.
pub(crate) struct Candidate {
    store: Store,
    home: Home,
    /// The identity that the database gets if it has none yet.
    new_deployment: Deployment,
    address: Option<String>,
    /// The id of the next lease. It is reused for each try, since the database's answer can be lost.
    term: String,
}

enum Claim {
    Won(Box<HeldLease>),
    HeldBy(LeaseHolder),
}

impl Candidate {
    pub fn new(store: Store, home: &Home, profile: &Profile) -> Result<Self> {
        Ok(Self {
            store,
            home: home.clone(),
            new_deployment: identity::new_deployment(profile.deployment_id.as_ref())?,
            address: profile.coordinator.public_address.clone(),
            term: random_key()?,
        })
    }

    /// Takes the lease if it is free, and returns None if this coordinator is to be a standby. It
    /// fails if this one could not continue another's work, unless `force` takes a free lease.
    pub async fn try_to_lead(
        &mut self,
        profile: &Profile,
        registry: &Registry,
        force: bool,
    ) -> Result<Option<HeldLease>> {
        // A leader that has just died still has the lease, and a new one has published nothing yet.
        let deadline = Instant::now() + Lease::LENGTH + POLL_INTERVAL * 2;
        loop {
            if !force && self.store.leader().await.map_err(store_error)?.is_none() {
                self.check_can_resume_work(profile, registry).await?;
            }
            let leader = match self.claim().await.map_err(store_error)? {
                Claim::Won(lease) => return Ok(Some(*lease)),
                Claim::HeldBy(leader) => leader,
            };
            match self.check_can_replace(&leader, profile, registry).await {
                Ok(()) => return Ok(None),
                Err(error) if Instant::now() > deadline => return Err(error),
                Err(_) => sleep(POLL_INTERVAL * 2).await,
            }
        }
    }

    /// Waits until the leader's lease expires, and takes it. Meanwhile it updates `leader_address`.
    pub async fn wait_for_lease(
        &mut self,
        shared: &SharedResources,
        leader_address: &watch::Sender<Option<String>>,
    ) -> HeldLease {
        let mut registered_at = None;
        let mut checked_at = Instant::now();
        let mut last_logged = String::new();
        loop {
            let claim = async {
                register_if_due(&self.store, self.address.as_deref(), &mut registered_at).await?;
                self.claim().await
            };
            let (address, status) = match timeout(Lease::LENGTH / 2, claim).await {
                Ok(Ok(Claim::Won(lease))) => return *lease,
                Ok(Ok(Claim::HeldBy(leader))) => {
                    if checked_at.elapsed() > REGISTER_INTERVAL {
                        let _ = timeout(Lease::LENGTH / 3, self.recheck(&leader, shared)).await;
                        checked_at = Instant::now();
                    }
                    let name = leader.address.as_deref().unwrap_or("another coordinator");
                    let status = format!("standing by while {name} is the leader");
                    (leader.address, status)
                }
                Ok(Err(error)) => (None, format!("waiting: {error}")),
                Err(_) => (None, "waiting: the database does not answer".to_owned()),
            };
            if status != last_logged {
                tracing::info!("{status}");
                last_logged = status;
            }
            leader_address.send_replace(address);
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn claim(&mut self) -> Result<Claim, StoreError> {
        // This process has the home's lock, so the coordinator that last led here has stopped.
        let ended_term = fs::read_to_string(self.home.last_term()).unwrap_or_default();
        let is_another =
            |holder: &LeaseHolder| holder.term != ended_term && holder.term != self.term;
        if let Some(leader) = self.store.leader().await?.filter(is_another) {
            return Ok(Claim::HeldBy(leader));
        }
        let holder =
            LeaseHolder { term: self.term.clone(), address: self.address.clone(), accounts: None };
        let requested_at = Moment::now();
        let claimed = self.store.claim_lease(&self.new_deployment, &holder, &ended_term).await?;
        let Some(lease) = claimed else {
            return Ok(Claim::HeldBy(self.store.leader().await?.unwrap_or_default()));
        };
        // Without this file, a restart only has to wait for the lease to expire.
        let _ = fs::write(self.home.last_term(), &holder.term);
        self.term = random_key().unwrap_or(holder.term.clone() + "+");
        let guard = LeaseGuard::starting_at(requested_at);
        let store = Some(self.store.clone());
        Ok(Claim::Won(Box::new(HeldLease { lease, guard, holder, store })))
    }

    /// The leader may have been given another provider or key since this standby started.
    async fn recheck(&self, leader: &LeaseHolder, shared: &SharedResources) {
        let checked = match Profile::load(&self.home, &shared.environment, &shared.registry) {
            Ok(profile) => self.check_can_replace(leader, &profile, &shared.registry).await,
            Err(error) => Err(ApiError::misconfigured(error)),
        };
        if let Err(error) = checked {
            tracing::error!("not fit to take over: {error}");
        }
    }

    /// A leader without the credentials or objects for unfinished work would block a better one.
    /// An unreadable object store passes, since the machines must not be left unwatched.
    async fn check_can_resume_work(&self, profile: &Profile, registry: &Registry) -> Result<()> {
        let deployment = self.store.deployment().await.map_err(store_error)?;
        let Some(deployment) = deployment.filter(|_| !self.home.last_term().exists()) else {
            return Ok(());
        };
        let live = self.store.live().await.map_err(store_error)?;
        let objects = stado_ops::open_objects(&self.home, profile);
        let key = Key::sealing_key(&deployment.namespace);
        let accounts = own_accounts(&self.home, profile, registry).await;
        let mut unreleased = live.machines.iter().filter(|machine| machine.is_unreleased());
        let missing = if let Some(machine) =
            unreleased.find(|it| !accounts.contains_key(&it.provider))
        {
            format!(
                "the settings and credential of {}, to release {}",
                machine.provider, machine.name
            )
        } else if !live.batches.is_empty() && objects.size(&key).await.is_ok_and(|size| size == 0) {
            format!("their object store, since {} is missing", objects.location(&key))
        } else {
            return Ok(());
        };
        Err(ApiError::misconfigured(format!(
            "another coordinator has left jobs or machines in this database, and this one lacks \
             {missing}; fix that, or run `stado coordinator --force`"
        )))
    }

    /// A standby that cannot continue the leader's work would still take over, and strand machines.
    async fn check_can_replace(
        &self,
        leader: &LeaseHolder,
        profile: &Profile,
        registry: &Registry,
    ) -> Result<()> {
        let refuse = |problem: &str| {
            let at = leader.address.as_ref().map(|it| format!(" at {it}")).unwrap_or_default();
            Err(ApiError::misconfigured(format!(
                "a coordinator{at} is the leader of this database, and {problem}"
            )))
        };
        let Some(leader_accounts) = &leader.accounts else {
            return refuse("it has not read its credentials yet; try again");
        };
        if leader.address.is_none() {
            return refuse("none can stand by until that one has coordinator.public_url");
        }
        if self.address.is_none() {
            return refuse(
                "this one needs coordinator.public_url to stand by; to use that one, set \
                 STADO_SERVER and STADO_TOKEN",
            );
        }
        let deployment = self.store.deployment().await.map_err(store_error)?;
        let key = Key::sealing_key(&deployment.map(|it| it.namespace).unwrap_or_default());
        let objects = stado_ops::open_objects(&self.home, profile);
        if objects.size(&key).await.map_err(ApiError::internal)? == 0 {
            return refuse(&format!(
                "it uses another object store, since {} is missing; give both the same \
                 storage.backend and storage.url",
                objects.location(&key)
            ));
        }
        let accounts = own_accounts(&self.home, profile, registry).await;
        match leader_accounts.iter().find(|(id, account)| accounts.get(*id) != Some(account)) {
            Some((provider, _)) => refuse(&format!(
                "this one could not release its {provider} machines; enable {provider} here, with \
                 the same settings and credential"
            )),
            None => Ok(()),
        }
    }
}

/// The account digest of each provider that this coordinator can call.
async fn own_accounts(
    home: &Home,
    profile: &Profile,
    registry: &Registry,
) -> BTreeMap<String, String> {
    let credentials = stado_vault::Store::selected(profile, home);
    let mut accounts = BTreeMap::new();
    for (id, settings) in &profile.vendors {
        if let (Ok(admitted), Ok(settings)) = (registry.admit(id, &profile.selection), settings) {
            let vendor = admitted.descriptor();
            let credential = credentials.credential(vendor).await;
            if let Ok(account) = account_digest(vendor, settings, &credential) {
                accounts.insert((*id).to_owned(), account);
            }
        }
    }
    accounts
}
