use serde::Deserialize;
use stado_core::settings::{CommonSettings, given};
use stado_core::{ErrorKind, Result};

use crate::descriptor;

/// The settings of the Voltage Park adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The UUID of the one location to rent at. Machines of all locations are listed.
    pub location: Option<String>,
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// The defaults: no setting is required.
    pub fn new() -> Self {
        Self::default()
    }

    /// The settings as Voltage Park spells them, or an error if the location is not a UUID: a
    /// place's name would only look like a place with no stock.
    pub(crate) fn checked(self) -> Result<Self> {
        let location = given(self.location).map(|it| it.to_lowercase());
        let is_uuid = |text: &str| {
            text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
        };
        if let Some(other) = location.as_deref().filter(|it| !is_uuid(it)) {
            let problem =
                format!("voltage-park.location is `{other}`; write a location's UUID, or unset it");
            return Err(descriptor().error(ErrorKind::InvalidConfig, problem));
        }
        Ok(Self { location, common: self.common })
    }
}
