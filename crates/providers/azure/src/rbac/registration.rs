//! The registration of resource providers. A new subscription can use none until it is registered.

use serde::Serialize;

use super::Repair;

pub(super) const NAMESPACES: [&str; 3] =
    ["Microsoft.Compute", "Microsoft.Network", "Microsoft.Quota"];
pub(super) const REGISTRATION_VERSION: &str = "2021-04-01";

/// A resource provider that Stado calls.
#[derive(Debug, Clone, Serialize)]
pub struct Registration {
    /// The name, such as `Microsoft.Compute`.
    pub namespace: &'static str,
    pub state: RegistrationState,
    /// Why its state is unknown.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RegistrationState {
    Missing,
    Present,
    /// The registration has just been requested, and may take minutes.
    Registered,
    Unknown,
}

impl Repair {
    pub(super) async fn registration(&self, namespace: &'static str) -> Registration {
        let id = self.config.subscription().with_provider(namespace, &[]);
        let request = self.arm.get("read resource provider", &id, REGISTRATION_VERSION);
        let read = self.arm.client.json::<String>(&request.select("registrationState")).await;
        let state = match read.as_deref() {
            Ok("Registered" | "Registering") => RegistrationState::Present,
            Ok(_) => RegistrationState::Missing,
            Err(_) => RegistrationState::Unknown,
        };
        Registration { namespace, state, error: read.err().map(|error| error.to_string()) }
    }
}
