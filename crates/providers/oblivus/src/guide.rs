//! Lists the sites in the stock list.

use stado_core::prelude::*;

use crate::{Config, Oblivus, descriptor};

struct SetupGuide(Oblivus);

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: SharedCredentials,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Box::new(SetupGuide(Oblivus::unvalidated(config, credentials)?)))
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
        let stocks = self.0.read_stocks().await?;
        Ok(Some(Choices::some(stocks.sites().into_iter().map(|site| Choice::new(site, "")))))
    }
}
