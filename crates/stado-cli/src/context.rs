use std::cell::OnceCell;

use stado_config::{ConfigError, Environment, Home, Profile};
use stado_coordinator::Session;
use stado_core::registry::Registry;
use stado_ops::Operator;
use stado_protocol::ClientProfile;

use crate::output::Output;
use crate::wiring;

/// What every command is given.
pub struct Context {
    pub environment: Environment,
    pub registry: Registry,
    pub output: Output,
    home: Result<Home, ConfigError>,
    profile: OnceCell<Result<Profile, ConfigError>>,
}

impl Context {
    pub fn new(output: Output) -> Self {
        let environment = Environment::of_process();
        let home = Home::locate(&environment);
        Self { environment, registry: wiring::registry(), output, home, profile: OnceCell::new() }
    }

    /// An error only for the commands that ask: a startup script runs without `HOME`.
    pub fn home(&self) -> Result<&Home, ConfigError> {
        self.home.as_ref().map_err(Clone::clone)
    }

    /// Loaded on first use, so that a broken profile stops only the commands that need it.
    pub fn profile(&self) -> Result<&Profile, ConfigError> {
        let load = || Profile::load(self.home()?, &self.environment, &self.registry);
        self.profile.get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// Whether job commands go to another host's coordinator, so that no profile here applies.
    pub fn is_remote(&self) -> bool {
        self.environment.is_set("STADO_SERVER")
    }

    pub fn session(&self) -> anyhow::Result<Session> {
        match Session::remote(&self.environment)? {
            Some(session) => Ok(session),
            None => Ok(Session::new(self.home()?, self.profile())?),
        }
    }

    /// None for another host's coordinator.
    pub fn client_profile(&self) -> Result<Option<ClientProfile>, ConfigError> {
        (!self.is_remote()).then(|| Ok(self.operator()?.client_profile())).transpose()
    }

    pub fn operator(&self) -> Result<Operator<'_>, ConfigError> {
        Ok(Operator { home: self.home()?, profile: self.profile()?, registry: &self.registry })
    }
}
