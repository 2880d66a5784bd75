//! One spell of acting, from taking the lease until it is given up or lost. Nothing outlives it, so
//! a coordinator that acts again starts as it would after a crash.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use stado_config::Profile;
use stado_driver::Driver;
use stado_engine::Event;
use stado_model::MachineRecord;
use stado_protocol::ApiError;
use stado_vault::{JobSecrets, SealingKey};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::arms::Arms;
use crate::awake::keep_awake;
use crate::coordinator::Premises;
use crate::deleted_home::{self, HomeWatch};
use crate::hub::{BootSettings, HostLinks, Hub, Input, Records};
use crate::runtime::Runtime;
use crate::settings::Settings;
use crate::standby::{BETWEEN_SIGNS_OF_LIFE, Office};
use crate::tenure::STANDBY_MEMORY;
use crate::{Lifetime, Result, http, identity, retention, stores, this_host, webhook};

const LAST_WORDS: Duration = Duration::from_secs(2);

pub(crate) struct Term {
    hub: Arc<Hub>,
    settings: Arc<Mutex<Settings>>,
    runtime: Runtime,
    office: Office,
    renewals: Option<AbortOnDropHandle<()>>,
}

pub(crate) enum Ending {
    Stopped(Result<()>),
    /// With the last profile that loaded.
    Deposed(Box<Profile>),
}

impl Term {
    /// Clients are queued once this returns, and answered once it [runs](Self::run).
    pub async fn begin(premises: &Premises, profile: Profile, office: Office) -> Result<Self> {
        let Premises { home, registry, store, doors, exit, .. } = premises;
        let deployment = &office.lease.deployment;
        let (inputs, received) = mpsc::channel(4096);
        let credential_store = stado_vault::Store::selected(&profile, home);
        let key = SealingKey::InHome(home.clone());
        let job_secrets = JobSecrets::new(credential_store.clone(), &profile, key, registry);
        let hub = Arc::new(Hub {
            records: Records::new(
                store.clone(),
                stores::objects(home, &profile),
                Some(deployment),
                &profile,
            ),
            deployment: deployment.clone(),
            home: home.clone(),
            agent_package: Arc::default(),
            boot: watch::Sender::new(BootSettings {
                route: Err("the coordinator is starting".to_owned()),
                agent: None,
                credential_store,
                job_secrets: Arc::new(job_secrets),
            }),
            profile: watch::Sender::new(Arc::new(profile.clone())),
            holder: watch::Sender::new(office.holder.clone()),
            owners_digest: Default::default(),
            standbys: watch::Sender::new(
                store.standbys(STANDBY_MEMORY).await.map_err(stores::failure)?,
            ),
            tunnelled: doors.tunnelled.clone(),
            inputs,
            // Random, so that a client that outlives a coordinator sees a change.
            revision: watch::Sender::new(u32::from_le_bytes(identity::random()?).into()),
            this_host_links: watch::Sender::default(),
            links: TaskTracker::new(),
            uploads: TaskTracker::new(),
            stop: exit.child_token(),
            exit: exit.clone(),
            last_link: AtomicU64::new(0),
        });
        let renewals = office.renewer.clone().map(|store| {
            let (lease, holder) = (office.lease.clone(), hub.holder.subscribe());
            let keep = office.tenure.clone().keep(store, lease, holder, hub.standbys.clone());
            AbortOnDropHandle::new(tokio::spawn(keep))
        });
        let machines = store.open_machines().await.map_err(stores::failure)?;
        let held = watch::Sender::new(machines.into_iter().map(|it| it.provider).collect());
        let mut settings = Settings::new(premises, profile, hub.clone(), held.subscribe())?;
        settings.read_profile();
        let (policy, adapters) = settings.policy().await;
        let mut arms = Arms::new(office.tenure.clone());
        arms.replace(adapters);
        let engine = Driver::start(store.clone(), office.lease.clone(), policy, Timestamp::now());
        let engine = engine.await.map_err(stores::failure)?;
        tracing::info!(mark = deployment.mark, "coordinating {}", home.root().display());

        let awaits_visitor = renewals.is_some() && engine.engine().has_jobs_on_this_host();
        hub.this_host_links.send_modify(|links| links.awaits_visitor = awaits_visitor);
        let runtime = Runtime::new(engine, arms, hub.clone(), received, held);
        let settings = Arc::new(Mutex::new(settings));
        doors.lead_to(http::acting(&hub, &settings));
        Ok(Self { hub, settings, runtime, office, renewals })
    }

    pub async fn run(self, premises: &Premises, lifetime: Lifetime) -> Ending {
        let Self { hub, settings, mut runtime, office, renewals } = self;
        let (wants_agent, may_keep_awake) = {
            let settings = settings.lock().await;
            (settings.wants_agent(), settings.may_keep_awake.subscribe())
        };
        let awake = (lifetime == Lifetime::UntilIdle).then(|| {
            let reasons = [may_keep_awake, runtime.holds_machines.subscribe()];
            AbortOnDropHandle::new(tokio::spawn(keep_awake(reasons)))
        });
        let helpers = [
            tokio::spawn(retention::keep_expiring(hub.clone())),
            tokio::spawn(retention::keep_flushing(hub.records.objects.clone())),
            tokio::spawn(webhook::keep_sending(hub.clone())),
            tokio::spawn(this_host::keep_agent(hub.clone(), wants_agent.clone())),
            tokio::spawn(tick(hub.clone(), settings.clone(), lifetime, wants_agent)),
            tokio::spawn(keep_backup(settings.clone(), runtime.watch_held())),
        ]
        .map(AbortOnDropHandle::new);

        let home_watch = HomeWatch::new(&hub.home, &hub.profile.borrow());
        let result = tokio::select! {
            result = office.tenure.guard(runtime.run(lifetime)) => result,
            () = office.tenure.lost() => None,
            () = home_watch.deleted() => Some(Ok(())),
        };
        // On a shared database, a commit that was refused is a lease that was lost.
        let mut result =
            result.filter(|it| it.is_ok() || renewals.is_none() || hub.exit.is_cancelled());

        hub.stop.cancel();
        premises.doors.lead_to(http::nowhere());
        drop((helpers, awake));
        if result.is_some() && home_watch.is_deleted() {
            let machines = runtime.held_machines();
            let released = release_after_deletion(
                premises,
                &hub,
                &settings,
                &machines,
                office.holder.address.as_ref(),
            );
            result = Some(Err(released.await));
        } else if let Ok(mut settings) = settings.try_lock() {
            // The backup must not go on naming a provider whose last machine has just gone.
            settings.read_profile();
        }
        if result.is_some() {
            premises.doors.close_socket();
        }
        // The last orders are on their way to the agents.
        let tunnels = runtime.into_tunnels();
        hub.links.close();
        let _ = timeout(LAST_WORDS, hub.links.wait()).await;
        tunnels.close().await;
        let _ = timeout(LAST_WORDS, hub.records.objects.flush(Duration::ZERO)).await;
        drop(renewals);
        let Some(result) = result else {
            tracing::warn!("no longer acting: the lease has lapsed");
            return Ending::Deposed(Box::new(Profile::clone(&hub.profile.borrow())));
        };
        if let Some(store) = &office.renewer {
            let give_up = store.renew_lease(&office.lease, &office.holder, Duration::ZERO);
            let _ = timeout(LAST_WORDS, give_up).await;
        }
        Ending::Stopped(result)
    }
}

/// A standby that shares the database takes the machines over, so they are left to it.
async fn release_after_deletion(
    premises: &Premises,
    hub: &Hub,
    settings: &Mutex<Settings>,
    machines: &[MachineRecord],
    first_address: Option<&String>,
) -> ApiError {
    // A new coordinator may already be starting in a new home at the same path.
    premises.doors.stop_serving_socket();
    premises.doors.close().await;
    let profile = hub.profile.borrow().clone();
    let standbys = match profile.database {
        Some(_) => premises.store.standbys(BETWEEN_SIGNS_OF_LIFE * 3).await.unwrap_or_default(),
        None => Vec::new(),
    };
    // The leader is listed too, under an address that the deleted profile may no longer give.
    let own_addresses = [first_address, profile.coordinator.public_address.as_ref()];
    if standbys.iter().any(|standby| !own_addresses.contains(&Some(&standby.address))) {
        let root = hub.home.root().display();
        return ApiError::broken(format!("{root} was deleted, so a standby takes over"));
    }
    let adapters = settings.lock().await.last_adapters.clone();
    deleted_home::release_all(&hub.home, machines, &adapters, &profile).await
}

/// Reading the profile also records, in its backup, the providers at which machines are held.
async fn keep_backup(settings: Arc<Mutex<Settings>>, mut held: watch::Receiver<BTreeSet<String>>) {
    while held.changed().await.is_ok() {
        settings.lock().await.read_profile();
    }
}

async fn tick(
    hub: Arc<Hub>,
    settings: Arc<Mutex<Settings>>,
    lifetime: Lifetime,
    wants_agent: watch::Receiver<bool>,
) {
    if lifetime == Lifetime::OneTick {
        Settings::reload_with_credentials(&settings).await;
        if *wants_agent.borrow() {
            let mut links = hub.this_host_links.subscribe();
            let _ = timeout(Duration::from_secs(10), links.wait_for(HostLinks::any)).await;
            let _ = timeout(Duration::from_secs(5), until_quiet(&hub)).await;
        }
        return hub.send(Input::Event(Event::Tick)).await;
    }
    let late_credential = settings.lock().await.credentials.changed.clone();
    loop {
        hub.send(Input::Event(Event::Tick)).await;
        let period = settings.lock().await.profile.coordinator.tick;
        let _ = timeout(period, late_credential.notified()).await;
        settings.lock().await.reload().await;
    }
}

/// Gives an agent that has just connected the time to deliver its logs and results.
async fn until_quiet(hub: &Hub) {
    let mut revisions = hub.revision.subscribe();
    while let Ok(Ok(())) = timeout(Duration::from_millis(300), revisions.changed()).await {}
}
