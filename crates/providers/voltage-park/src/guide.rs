//! Lists the locations that have stock.

use stado_core::prelude::*;

use crate::{Config, VoltagePark, descriptor};

struct SetupGuide(VoltagePark);

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: SharedCredentials,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), location: None };
    Ok(Box::new(SetupGuide(VoltagePark::new(config, credentials)?)))
}

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "location" {
            return Ok(None);
        }
        let locations = self.0.locations().await?;
        Ok(Some(Choices::some(locations.into_iter().map(|it| Choice::new(it.id, "")))))
    }
}
