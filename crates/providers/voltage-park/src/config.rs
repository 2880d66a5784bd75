//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Voltage Park adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The UUID of the one location to rent at. Machines of all locations are listed.
    pub location: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Returns the defaults, since no setting is required.
    pub fn new() -> Self {
        Self::default()
    }

    /// Normalises the location. Fails if it is not a UUID, since a name would look sold out.
    pub(crate) fn validated(self) -> Result<Self> {
        let location = non_blank(self.location).map(|it| it.to_lowercase());
        if let Some(other) = location.as_deref().filter(|it| !is_uuid(it)) {
            let problem =
                format!("voltage-park.location is `{other}`; write a location's UUID, or unset it");
            return Err(descriptor().invalid_config(problem));
        }
        Ok(Self { location, common: self.common })
    }
}
