//! The sites that the stock list names.

use std::sync::Arc;

use async_trait::async_trait;
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

use crate::{Config, Oblivus, descriptor};

struct Lists(Oblivus);

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Box::new(Lists(Oblivus::unchecked(config, credentials)?)))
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
        let stocks = self.0.read_stocks().await?;
        Ok(Some(Choices::some(stocks.sites().into_iter().map(|site| Choice::new(site, "")))))
    }
}
