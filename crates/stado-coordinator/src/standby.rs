//! Waiting for the lease of a database that coordinators share.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use stado_config::{Home, Profile};
use stado_core::credential::CredentialSource;
use stado_core::registry::Registry;
use stado_protocol::{ApiError, ErrorCode};
use stado_store::{Deployment, Holder, Key, Lease, Standby, Store, StoreError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::coordinator::Premises;
use crate::tenure::{Moment, Tenure};
use crate::{Result, accounts, identity, stores};

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
pub(crate) const BETWEEN_SIGNS_OF_LIFE: Duration = Duration::from_mins(1);

/// A lease, with all that keeping it takes.
pub(crate) struct Office {
    pub lease: Lease,
    pub tenure: Tenure,
    pub holder: Holder,
    /// Connections of its own, which no slow read can hold up. None on SQLite.
    pub renewer: Option<Store>,
}

pub(crate) struct Candidate {
    store: Store,
    home: Home,
    fresh: Deployment,
    address: Option<String>,
    /// The name of the next lease. It is kept from try to try, since an answer can be lost.
    term: String,
}

impl Candidate {
    pub fn new(store: Store, home: &Home, profile: &Profile) -> Result<Self> {
        let fresh = identity::fresh(profile.deployment_id.as_ref())?;
        let address = profile.coordinator.public_address.clone();
        Ok(Self { store, home: home.clone(), fresh, address, term: identity::random_hex()? })
    }

    /// Takes the lease if it is free. This refuses a coordinator that could not carry on where
    /// another leaves off; `force` lets it act all the same.
    pub async fn begin(
        &mut self,
        profile: &Profile,
        registry: &Registry,
        force: bool,
    ) -> Result<Option<Office>> {
        // One that has just died still seems to act, and one that has just begun has told nothing yet.
        let deadline = Instant::now() + Lease::LENGTH + BETWEEN_LOOKS * 2;
        loop {
            if !force && self.store.acting().await.map_err(stores::failure)?.is_none() {
                self.check_inheritance(profile, registry).await?;
            }
            let acting = match self.look().await.map_err(stores::failure)? {
                Look::Ours(office) => return Ok(Some(*office)),
                Look::Theirs(acting) => acting,
            };
            match self.check_fitness(&acting, profile, registry).await {
                Ok(()) => return Ok(None),
                Err(unfit) if Instant::now() > deadline => return Err(unfit),
                Err(_) => sleep(BETWEEN_LOOKS * 2).await,
            }
        }
    }

    /// Stands by until the lease lapses. `acting` is told the address of whoever has it.
    pub async fn wait(
        &mut self,
        premises: &Premises,
        acting: &watch::Sender<Option<String>>,
    ) -> Office {
        let (mut seen_at, mut said) = (None::<Instant>, String::new());
        let mut checked_at = Instant::now();
        loop {
            let look = async {
                if seen_at.is_none_or(|at| at.elapsed() > BETWEEN_SIGNS_OF_LIFE) {
                    register(&self.store, self.address.as_deref()).await?;
                    seen_at = Some(Instant::now());
                }
                self.look().await
            };
            let (address, news) = match timeout(Lease::LENGTH / 2, look).await {
                Ok(Ok(Look::Ours(office))) => return *office,
                Ok(Ok(Look::Theirs(holder))) => {
                    if checked_at.elapsed() > BETWEEN_SIGNS_OF_LIFE {
                        let _ =
                            timeout(Lease::LENGTH / 3, self.warn_if_unfit(&holder, premises)).await;
                        checked_at = Instant::now();
                    }
                    let address = holder.address;
                    let other = address.as_deref().unwrap_or("another coordinator");
                    let news = format!("standing by while {other} acts");
                    (address, news)
                }
                Ok(Err(error)) => (None, format!("waiting: {error}")),
                Err(_) => (None, "waiting: the database does not answer".to_owned()),
            };
            if news != said {
                tracing::info!("{news}");
                said = news;
            }
            acting.send_replace(address);
            sleep(BETWEEN_LOOKS).await;
        }
    }

    async fn look(&mut self) -> Result<Look, StoreError> {
        // We hold the home's lock, so whoever took the lease that it names has stopped acting.
        let ended = fs::read_to_string(self.home.last_term()).unwrap_or_default();
        let is_another = |holder: &Holder| holder.term != ended && holder.term != self.term;
        if let Some(acting) = self.store.acting().await?.filter(is_another) {
            return Ok(Look::Theirs(acting));
        }
        let (term, address) = (self.term.clone(), self.address.clone());
        let (holder, asked_at) = (Holder { term, address, accounts: None }, Moment::now());
        let Some(lease) = self.store.claim_lease(&self.fresh, &holder, &ended).await? else {
            return Ok(Look::Theirs(self.store.acting().await?.unwrap_or_default()));
        };
        // Without it, a restart merely waits for the lease to lapse.
        let _ = fs::write(self.home.last_term(), &holder.term);
        self.term = identity::random_hex().unwrap_or(holder.term.clone() + "+");
        let (tenure, renewer) = (Tenure::since(asked_at), Some(self.store.clone()));
        Ok(Look::Ours(Box::new(Office { lease, tenure, holder, renewer })))
    }

    /// The one that acts may have been given another provider or key since.
    async fn warn_if_unfit(
        &self,
        acting: &Holder,
        Premises { environment, registry, .. }: &Premises,
    ) {
        let checked = match Profile::load(&self.home, environment, registry) {
            Ok(profile) => self.check_fitness(acting, &profile, registry).await,
            Err(error) => Err(ApiError::misconfigured(error)),
        };
        if let Err(problem) = checked {
            tracing::error!("not fit to take over: {problem}");
        }
    }

    /// While no coordinator acts, one that lacks what the unfinished work needs would keep out
    /// another that has it. What cannot be read just now is no reason to leave machines unwatched.
    async fn check_inheritance(&self, profile: &Profile, registry: &Registry) -> Result<()> {
        let deployment = self.store.deployment().await.map_err(stores::failure)?;
        let (Some(deployment), false) = (deployment, self.home.last_term().exists()) else {
            return Ok(());
        };
        let live = self.store.live().await.map_err(stores::failure)?;
        let (objects, key) =
            (stores::objects(&self.home, profile), Key::sealing_key(&deployment.namespace));
        let ours = accounts_of(&self.home, profile, registry).await;
        let mut held = live.machines.iter().filter(|machine| machine.is_held());
        let lack = if let Some(machine) = held.find(|it| !ours.contains_key(&it.provider)) {
            format!(
                "the settings and credential of {}, to release {}",
                machine.provider, machine.name
            )
        } else if !live.batches.is_empty() && objects.size(&key).await.is_ok_and(|size| size == 0) {
            format!("their object store, since {} is missing", objects.place(&key))
        } else {
            return Ok(());
        };
        Err(ApiError::misconfigured(format!(
            "another coordinator has left jobs or machines in this database, and this one lacks \
             {lack}; mend that, or run `stado coordinator --force`"
        )))
    }

    /// A standby that could not carry on would take over all the same, and strand the machines.
    async fn check_fitness(
        &self,
        acting: &Holder,
        profile: &Profile,
        registry: &Registry,
    ) -> Result<()> {
        let refuse = |problem: String| {
            let other = acting.address.as_ref().map(|it| format!(" at {it}")).unwrap_or_default();
            let message = format!("a coordinator{other} acts on this database, and {problem}");
            Err(ApiError::new(ErrorCode::Config, message))
        };
        let Some(accounts) = &acting.accounts else {
            return refuse("it has yet to read its credentials; try again".into());
        };
        if acting.address.is_none() {
            return refuse("none can stand by until that one has coordinator.public_url".into());
        }
        if self.address.is_none() {
            return refuse(
                "this one needs coordinator.public_url to stand by; to use that one, set \
                 STADO_SERVER and STADO_TOKEN"
                    .into(),
            );
        }
        let deployment = self.store.deployment().await.map_err(stores::failure)?;
        let key = Key::sealing_key(&deployment.map(|it| it.namespace).unwrap_or_default());
        let objects = stores::objects(&self.home, profile);
        if objects.size(&key).await.map_err(ApiError::broken)? == 0 {
            return refuse(format!(
                "its object store is another, since {} is missing; give both the same \
                 storage.backend and storage.url",
                objects.place(&key)
            ));
        }
        let ours = accounts_of(&self.home, profile, registry).await;
        match accounts.iter().find(|(provider, account)| ours.get(*provider) != Some(account)) {
            Some((provider, _)) => refuse(format!(
                "this one could not release its {provider} machines; enable {provider} here, with \
                 the same settings and credential"
            )),
            None => Ok(()),
        }
    }
}

/// Makes a coordinator known to the others, which tell agents its address and keep users' jobs off
/// its account.
pub(crate) async fn register(store: &Store, address: Option<&str>) -> Result<(), StoreError> {
    let Some(address) = address.map(str::to_owned) else { return Ok(()) };
    store.stand_by(&Standby { address, login: stado_protocol::link::own_login() }).await
}

enum Look {
    Ours(Box<Office>),
    Theirs(Holder),
}

async fn accounts_of(
    home: &Home,
    profile: &Profile,
    registry: &Registry,
) -> BTreeMap<String, String> {
    let (store, mut found) = (stado_vault::Store::selected(profile, home), BTreeMap::new());
    for (id, settings) in &profile.vendors {
        if let (Ok(admitted), Ok(settings)) = (registry.admit(id, &profile.selection), settings) {
            let vendor = admitted.descriptor();
            let account = accounts::account(vendor, settings, &store.credential(vendor).await);
            found.extend(account.ok().map(|account| ((*id).to_owned(), account)));
        }
    }
    found
}
