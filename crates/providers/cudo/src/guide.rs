//! The data centres and the public images.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use stado_core::client::{Client, Request};
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

use crate::descriptor;
use crate::provider::BASE_URL;
use crate::refusal::CudoApi;

struct Lists(Client);

#[derive(Deserialize)]
struct List {
    #[serde(rename = "dataCenters", alias = "images")]
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    id: String,
    #[serde(default)]
    name: String,
}

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Box<dyn Guide>> {
    Ok(Box::new(Lists(Client::new(descriptor(), &settings.common, credentials, CudoApi)?)))
}

impl Lists {
    async fn read(&self, operation: &'static str, what: &str) -> Result<Vec<Choice>> {
        let request = Request::get(operation, &descriptor().url(BASE_URL)?, &["vms", what]);
        let items = self.0.json::<List>(&request).await?.items;
        Ok(items.into_iter().map(|it| Choice::new(it.id, self.0.quote(&it.name))).collect())
    }
}

#[async_trait]
impl Guide for Lists {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        Ok(Some(match key {
            "data_center" => Choices::all(self.read("list data centres", "data-centers").await?),
            "image_id" => {
                let mut images = self.read("list images", "public-images").await?;
                images.sort_by_key(|image| !image.value.contains("nvidia"));
                // A project can have images of its own.
                Choices::some(images)
            }
            _ => return Ok(None),
        }))
    }
}
