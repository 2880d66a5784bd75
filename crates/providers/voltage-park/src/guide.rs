//! The locations that have stock. One that is sold out is not listed.

use std::sync::Arc;

use async_trait::async_trait;
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

use crate::{Config, VoltagePark, descriptor};

struct Lists(VoltagePark);

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), location: None };
    Ok(Box::new(Lists(VoltagePark::new(config, credentials)?)))
}

#[async_trait]
impl Guide for Lists {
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
