//! Turns the profile, the overlay and the credentials into the engine's policy and the arms'
//! adapters. All are read again each tick and before each request.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use stado_config::{CredentialStore, Environment, Home, Profile};
use stado_core::registry::{Admitted, Registry};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, text};
use stado_engine::startup::Route;
use stado_engine::{Limits, Policy, VendorPolicy};
use stado_model::JobSpec;
use stado_store::Deployment;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::agent_build::{self, AgentBuild};
use crate::arms::{Adapter, Adapters};
use crate::hub::{Hub, Input};
use crate::tls::{self, TlsListener};
use crate::{Result, http, identity};

pub(crate) struct Settings {
    home: Home,
    environment: Environment,
    registry: Registry,
    hub: Arc<Hub>,
    /// The last one that loaded.
    pub profile: Profile,
    /// Why the profile no longer loads.
    pub profile_error: Option<String>,
    built: BTreeMap<&'static str, Built>,
    certificate: String,
    pin: String,
    acceptor: TlsAcceptor,
    listening: Option<Listening>,
    wants_agent: watch::Sender<bool>,
}

struct Built {
    settings: ProviderSettings,
    adapter: Option<Arc<Adapter>>,
}

struct Listening {
    address: SocketAddr,
    agent: AgentBuild,
    server: AbortOnDropHandle<()>,
}

impl Settings {
    pub fn new(
        home: Home,
        environment: Environment,
        registry: Registry,
        profile: Profile,
        deployment: &Deployment,
        hub: Arc<Hub>,
    ) -> Result<Self> {
        Ok(Self {
            home,
            environment,
            registry,
            hub,
            profile,
            profile_error: None,
            built: BTreeMap::new(),
            certificate: deployment.certificate.clone(),
            pin: identity::pin(deployment)?,
            acceptor: tls::acceptor(deployment)?,
            listening: None,
            wants_agent: watch::Sender::new(false),
        })
    }

    /// What the submitter should know of the machines that may be rented for the job.
    pub fn warnings_for(&self, spec: &JobSpec) -> Vec<String> {
        let vendors =
            self.built.iter().filter(|(id, _)| spec.allows(id)).filter_map(|(id, built)| {
                let vendor = self.registry.descriptor(id).ok()?;
                let offers = built.settings.common.all_offers(vendor);
                offers.iter().any(|offer| offer.covers(&spec.need)).then_some(vendor)
            });
        let vendors: Vec<_> = vendors.collect();
        let Some(listening) = self.listening.as_ref().filter(|_| !vendors.is_empty()) else {
            return Vec::new();
        };
        let dynamic = listening.agent.dynamic.then(|| {
            "the agent is a dynamically linked build, which fails on a machine with an older C \
             library; set agent.binary to a static build"
                .to_owned()
        });
        let unattended = vendors.iter().filter(|vendor| vendor.self_release.is_none()).map(|vendor| {
            format!(
                "a {} machine cannot end itself: if this host sleeps or its coordinator stops, the \
                 machine bills until a coordinator runs again",
                vendor.title
            )
        });
        dynamic.into_iter().chain(unattended).collect()
    }

    /// Whether this host is to run an agent.
    pub fn wants_agent(&self) -> watch::Receiver<bool> {
        self.wants_agent.subscribe()
    }

    /// Returns once the port is free.
    pub async fn stop_listening(&mut self) {
        if let Some(Listening { server, .. }) = self.listening.take() {
            server.abort();
            let _ = server.await;
        }
    }

    /// Reads everything again and hands it to the engine. A profile that no longer loads stops
    /// launches, and reaping goes on under the last that did.
    pub async fn reload(&mut self) {
        let loaded = Profile::load(&self.home, &self.environment, &self.registry);
        self.profile_error = match loaded {
            Ok(profile) if profile.storage != self.profile.storage => Some(
                "storage.url has changed; run `stado coordinator stop` to apply that".to_owned(),
            ),
            Ok(profile) => {
                self.profile = profile;
                None
            }
            Err(error) => Some(format!("the profile no longer loads: {error}")),
        };
        let (policy, adapters) = self.policy().await;
        self.hub.send(Input::Policy(Box::new(policy), adapters)).await;
    }

    pub async fn policy(&mut self) -> (Policy, Adapters) {
        let profile = self.profile.clone();
        let route = self.route().await;
        let (mut vendors, mut unusable) = (Vec::new(), Vec::new());
        for id in profile.selection.active().filter(|id| profile.vendors.contains_key(id)) {
            match self.registry.admit(id, &profile.selection) {
                Ok(admitted) => vendors.push(self.vendor(&admitted, &route).await),
                Err(refusal) => unusable.push(refusal.to_string()),
            }
        }
        self.built.retain(|id, _| profile.vendors.contains_key(id));
        let adapters =
            self.built.iter().filter_map(|(id, built)| Some((*id, built.adapter.clone()?)));
        let overlay = match &self.profile_error {
            Some(error) => Err(error.clone()),
            None => self.hub.records.objects.overlay(&self.registry).await,
        };
        let machines = profile.machines;
        let policy = Policy {
            selection: profile.selection,
            this_host: profile.this_host,
            vendors,
            unusable,
            overlay,
            route,
            prefix: profile.instance_prefix,
            limits: Limits {
                idle_timeout: machines.idle_timeout,
                launch_grace: machines.launch_grace,
                boot_timeout: machines.boot_timeout,
                agent_timeout: machines.agent_timeout,
                abandon_after: machines.abandon_after,
                max_lifetime: machines.max_lifetime,
            },
            tick: profile.coordinator.tick,
        };
        self.wants_agent.send_replace(policy.uses_this_host());
        (policy, adapters.collect())
    }

    async fn vendor(&mut self, admitted: &Admitted, route: &Result<Route, String>) -> VendorPolicy {
        let descriptor = admitted.descriptor();
        let present =
            self.profile.vendors.get(descriptor.id).cloned().unwrap_or(Err(String::new()));
        let last_good = || self.built.get(descriptor.id).map(|built| built.settings.clone());
        let settings = present.clone().or_else(|problem| last_good().ok_or(problem));
        let account = match &settings {
            Ok(settings) => self.build(admitted, settings).await,
            Err(problem) => Err(problem.clone()),
        };
        let settings = settings.unwrap_or_default();
        let address = route.as_ref().map(|route| &route.address).ok();
        let Profile { agent_binary, machines, coordinator, .. } = &self.profile;
        let agent = (agent_binary, agent_build::stamp(agent_binary.as_deref()));
        let boot = (&settings.values, address, coordinator.listen, agent, machines.boot_timeout);
        VendorPolicy {
            descriptor,
            offers: settings.common.all_offers(descriptor),
            account,
            misconfigured: present.err(),
            boot_settings: digest(&boot),
            launch_interval: settings.common.launch_interval.unwrap_or(descriptor.launch_interval),
        }
    }

    /// Builds the adapter anew if its settings or credential have changed, and returns its
    /// account. One that cannot be built is tried again at the next reload.
    async fn build(
        &mut self,
        admitted: &Admitted,
        settings: &ProviderSettings,
    ) -> Result<String, String> {
        let descriptor = admitted.descriptor();
        let earlier =
            self.built.insert(descriptor.id, Built { settings: settings.clone(), adapter: None });
        let store = stado_vault::open(self.profile.credential_store, &self.home);
        let advice = match self.profile.credential_store {
            CredentialStore::Builtin => "",
            CredentialStore::Env => {
                ", then run `stado coordinator stop`, since a running coordinator keeps the \
                 environment that it started in"
            }
        };
        let credential =
            store.credential(descriptor).await.map_err(|error| format!("{error}{advice}"))?;
        let account = account(descriptor, settings, &credential.fingerprint());
        let unchanged =
            earlier.filter(|built| built.settings == *settings).and_then(|built| built.adapter);
        let adapter = match unchanged.filter(|adapter| adapter.account == account) {
            Some(adapter) => adapter,
            None => {
                let provider = admitted.build(settings, Arc::new(credential));
                let provider = provider.map_err(|error| error.to_string())?;
                Arc::new(Adapter { provider, account: account.clone() })
            }
        };
        self.built.entry(descriptor.id).and_modify(|built| built.adapter = Some(adapter));
        Ok(account)
    }

    /// A port is open only while there is a public address for it.
    async fn route(&mut self) -> Result<Route, String> {
        let settings = &self.profile.coordinator;
        let Some(address) = settings.public_address.clone() else {
            self.listening = None;
            return Err("a rented machine has no way to reach this coordinator; set \
                        coordinator.listen (such as 0.0.0.0:8443) and coordinator.public_url (such \
                        as https://YOUR-ADDRESS:8443)"
                .to_owned());
        };
        let listen = settings.listen;
        // Agents that are already out there must be able to call in, whatever build is on offer.
        let chosen = AgentBuild::inspect(self.profile.agent_binary.as_deref());
        let agent =
            chosen.clone().or_else(|problem| AgentBuild::inspect(None).map_err(|_| problem))?;
        if self.listening.as_ref().is_none_or(|now| (now.address, &now.agent) != (listen, &agent)) {
            self.stop_listening().await;
            let listener =
                TlsListener::bind(listen, self.acceptor.clone()).await.map_err(|error| {
                    format!("cannot listen on {listen}: {error}; change coordinator.listen")
                })?;
            tracing::info!("listening for agents on {listen}");
            let server = http::serve(listener, http::for_machines(&self.hub, agent.path.clone()));
            self.listening = Some(Listening { address: listen, agent, server });
        }
        let (certificate, pin) = (self.certificate.clone(), self.pin.clone());
        Ok(Route { address, certificate, pin, agent_arch: chosen?.arch })
    }
}

/// All that decides which machines a call can see. It is stored with each machine.
fn account(vendor: &Descriptor, settings: &ProviderSettings, credential: &str) -> String {
    let scoping = vendor.settings.iter().filter(|setting| setting.scopes_list);
    let scope: Vec<_> = scoping.map(|setting| settings.values.get(setting.key)).collect();
    digest(&(credential, settings.common.endpoint.as_ref().map(ToString::to_string), scope))
}

fn digest(value: &impl serde::Serialize) -> String {
    text::sha256_hex(&serde_json::to_vec(value).unwrap_or_default()).chars().take(16).collect()
}
