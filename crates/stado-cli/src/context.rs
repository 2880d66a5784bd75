//! What every command is given: the environment, the providers, and the way to the deployment.

use std::cell::OnceCell;
use std::sync::Arc;

use stado_client::Session;
use stado_config::{ConfigError, Environment, Home, Profile};
use stado_core::registry::Registry;
use stado_ops::Operator;
use stado_protocol::{ApiError, ClientProfile};

use crate::output::Output;
use crate::wiring;

pub struct Context {
    pub environment: Environment,
    pub registry: Arc<Registry>,
    pub output: Output,
    home: Result<Home, ConfigError>,
    operator: OnceCell<Result<Operator, ConfigError>>,
}

impl Context {
    pub fn new(output: Output) -> Self {
        let environment = Environment::of_process();
        let home = Home::locate(&environment);
        let registry = Arc::new(wiring::registry());
        Self { environment, registry, output, home, operator: OnceCell::new() }
    }

    /// Fails only for the commands that ask, since a startup script runs without `HOME`.
    pub fn home(&self) -> Result<&Home, ConfigError> {
        self.home.as_ref().map_err(Clone::clone)
    }

    pub fn profile(&self) -> Result<&Profile, ConfigError> {
        Ok(&self.operator()?.profile)
    }

    /// For this host's own profile and vault. Whatever concerns the deployment uses a
    /// [`session`](Self::session). A broken profile stops only the commands that need it.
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

    pub fn session(&self) -> anyhow::Result<Session> {
        if let Some(session) = Session::remote(&self.environment)? {
            return Ok(session);
        }
        let home = self.home()?;
        let api = stado_coordinator::in_process_api(
            home.clone(),
            self.environment.clone(),
            self.registry.clone(),
        );
        Ok(Session::local(home, self.profile().err().map(ApiError::misconfigured), api)?)
    }

    /// None for another host's coordinator.
    pub fn client_profile(&self) -> Result<Option<ClientProfile>, ConfigError> {
        (!self.is_remote()).then(|| Ok(self.operator()?.client_profile())).transpose()
    }
}
