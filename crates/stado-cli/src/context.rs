//! What every command is given: the environment, the providers, and access to the deployment.

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use stado_client::Session;
use stado_config::{ConfigError, Environment, Home, Profile, ProfileSource};
use stado_coordinator::in_process_api;
use stado_core::registry::Registry;
use stado_ops::Operator;
use stado_protocol::{ApiError, ClientProfile};

use crate::{output, providers};

pub struct Context {
    pub environment: Environment,
    pub registry: Arc<Registry>,
    /// `--json`.
    pub json: bool,
    home: Result<Home, ConfigError>,
    operator: OnceCell<Result<Operator, ConfigError>>,
}

impl Context {
    pub fn new(json: bool) -> Self {
        let environment = Environment::from_process();
        let home = Home::locate(&environment);
        let registry = Arc::new(providers::registry());
        Self { environment, registry, json, home, operator: OnceCell::new() }
    }

    /// A missing home fails only the commands that need it, since a startup script runs without
    /// `HOME`.
    pub fn home(&self) -> Result<&Home, ConfigError> {
        self.home.as_ref().map_err(Clone::clone)
    }

    /// See [`output::report`].
    pub fn report(&self, document: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        output::report(self.json, document, text)
    }

    pub fn profile_source(&self) -> Result<ProfileSource<'_>, ConfigError> {
        let home = self.home()?;
        Ok(ProfileSource { home, environment: &self.environment, registry: &self.registry })
    }

    pub fn profile(&self) -> Result<&Profile, ConfigError> {
        Ok(&self.operator()?.profile)
    }

    /// Access to this host's own profile and vault. Use a [`session`](Self::session) for the
    /// deployment. A broken profile fails only the commands that need it.
    pub fn operator(&self) -> Result<&Operator, ConfigError> {
        let load = || {
            let home = self.home()?;
            let profile = Profile::load(home, &self.environment, &self.registry)?;
            Ok(Operator::new(home.clone(), profile, self.registry.clone()))
        };
        self.operator.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// Whether commands go to another host's coordinator, so that this host's profile does not apply.
    pub fn is_remote(&self) -> bool {
        self.environment.is_set("STADO_SERVER")
    }

    pub fn session(&self) -> Result<Session> {
        if let Some(session) = Session::remote(&self.environment)? {
            return Ok(session);
        }
        let home = self.home()?;
        let api = in_process_api(home.clone(), self.environment.clone(), self.registry.clone());
        Ok(Session::local(home, self.profile().err().map(ApiError::misconfigured), api)?)
    }

    /// None if the coordinator is on another host.
    pub fn client_profile(&self) -> Result<Option<ClientProfile>, ConfigError> {
        (!self.is_remote()).then(|| Ok(self.operator()?.client_profile())).transpose()
    }
}
