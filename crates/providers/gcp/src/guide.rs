//! Lists the regions that have GPUs.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use stado_core::prelude::*;

use crate::api::Api;
use crate::wire::region_of;
use crate::{Config, descriptor};

/// Has no API until the project is set, since every call names it.
struct SetupGuide(Option<Api>);

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: SharedCredentials,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    let api = (!config.project.is_empty()).then(|| Api::new(&config.validated()?, credentials));
    Ok(Box::new(SetupGuide(api.transpose()?)))
}

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        let Some(api) = self.0.as_ref().filter(|_| key == "regions") else { return Ok(None) };
        let path = ["aggregated", "acceleratorTypes"];
        let request = api.compute("list accelerator types", Method::GET, &path);
        let request = request.needing("compute.acceleratorTypes.list");
        let mut zones = api.by_zone::<IgnoredAny>(&request).await?;
        zones.retain(|zone| zone.items.as_ref().is_some_and(|gpus| !gpus.is_empty()));
        let regions = BTreeSet::from_iter(zones.iter().map(|zone| region_of(&zone.name)));
        Ok(Some(Choices::some(regions.into_iter().map(|region| Choice::new(region, "")))))
    }
}
