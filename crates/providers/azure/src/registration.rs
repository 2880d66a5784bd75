//! Registering resource providers. A new subscription can use none until that is done.

use serde::Serialize;
use stado_core::prelude::*;

use crate::Config;
use crate::arm::Arm;

const NAMESPACES: [&str; 3] = ["Microsoft.Compute", "Microsoft.Network", "Microsoft.Quota"];
const VERSION: &str = "2021-04-01";

/// A resource provider that Stado calls.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Registration {
    /// The name, such as `Microsoft.Compute`.
    pub namespace: &'static str,
    /// Whether the subscription can use it.
    pub state: RegistrationState,
    /// Why its state is unknown.
    pub error: Option<String>,
}

/// Whether a resource provider is registered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RegistrationState {
    /// It is not registered.
    Missing,
    /// It was registered already.
    Present,
    /// The registration has just been asked for, and may take minutes.
    Registered,
    /// It could not be read.
    Unknown,
}

pub(crate) async fn read_all(arm: &Arm, config: &Config) -> Vec<Registration> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Provider {
        registration_state: String,
    }
    let mut registrations = Vec::new();
    for namespace in NAMESPACES {
        let id = config.subscription().with_provider(namespace, &[]);
        let read =
            arm.client.json::<Provider>(&arm.get("read resource provider", &id, VERSION)).await;
        let state = match read.as_ref().map(|provider| provider.registration_state.as_str()) {
            Ok("Registered" | "Registering") => RegistrationState::Present,
            Ok(_) => RegistrationState::Missing,
            Err(_) => RegistrationState::Unknown,
        };
        let error = read.err().map(|error| error.to_string());
        registrations.push(Registration { namespace, state, error });
    }
    registrations
}

pub(crate) async fn register_missing(
    arm: &Arm,
    config: &Config,
    registrations: &mut [Registration],
) -> Result<()> {
    for missing in registrations.iter_mut().filter(|it| it.state == RegistrationState::Missing) {
        let id = config.subscription().with_provider(missing.namespace, &["register"]);
        let registered =
            arm.client.send(&arm.action("register resource provider", &id, VERSION)?).await;
        registered
            .map_err(|error| error.adding(format!("{} was not registered", missing.namespace)))?;
        missing.state = RegistrationState::Registered;
    }
    Ok(())
}
