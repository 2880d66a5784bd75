//! The regions, SSH keys and image families of an account.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stado_core::client::Request;
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

use crate::wire::{Answer, CatalogueEntry, Region};
use crate::{Config, Lambda, descriptor};

struct Lists(Lambda);

#[derive(Deserialize)]
struct SshKey {
    name: String,
    #[serde(default)]
    public_key: String,
}

#[derive(Deserialize)]
struct Image {
    family: String,
    region: Region,
}

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Box::new(Lists(Lambda::unchecked(config, credentials)?)))
}

impl Lists {
    async fn read<T: DeserializeOwned>(&self, operation: &'static str, what: &str) -> Result<T> {
        Ok(self.0.client.json::<Answer<T>>(&self.0.reading(operation, &[what])).await?.data)
    }

    /// Stock is thin, so the region with the most types in stock comes first.
    async fn regions(&self) -> Result<Choices> {
        let mut regions: Vec<Region> = self.read("list regions", "regions").await?;
        let types: BTreeMap<String, CatalogueEntry> =
            self.read("list instance types", "instance-types").await?;
        let stocked = |it: &Region| types.values().filter(|kind| kind.in_stock(&it.name)).count();
        regions.sort_by_key(|region| Reverse(stocked(region)));
        Ok(Choices::all(regions.iter().map(|region| {
            let place = self.0.client.quote(&region.description);
            Choice::new(&region.name, format!("{place}; types in stock: {}", stocked(region)))
        })))
    }

    async fn families(&self, region: &str) -> Result<Choices> {
        let images: Vec<Image> = self.read("list images", "images").await?;
        let here = images.into_iter().filter(|it| it.region.name.eq_ignore_ascii_case(region));
        let families =
            BTreeSet::from_iter(here.map(|it| (it.family.starts_with("ubuntu"), it.family)));
        Ok(Choices::all(families.into_iter().map(|(is_bare, family)| {
            Choice::new(family, if is_bare { "may lack CUDA" } else { "" })
        })))
    }

    async fn keys(&self) -> Result<Vec<SshKey>> {
        self.read("list SSH keys", "ssh-keys").await
    }
}

#[async_trait]
impl Guide for Lists {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        let region = self.0.config.region.trim();
        Ok(Some(match key {
            "region" => self.regions().await?,
            "ssh_key_name" => {
                Choices::all(self.keys().await?.into_iter().map(|key| Choice::new(key.name, "")))
            }
            "image_family" if !region.is_empty() => self.families(region).await?,
            _ => return Ok(None),
        }))
    }

    async fn register_ssh_key(&self, name: &str, public_key: &str) -> Result<String> {
        let material = public_key.split_whitespace().nth(1);
        let mut keys = self.keys().await?.into_iter();
        if let Some(known) = keys.find(|it| it.public_key.split_whitespace().nth(1) == material) {
            return Ok(known.name);
        }
        let call = Request::new("add SSH key", Method::POST, &self.0.base, &["ssh-keys"]);
        let call = call.json(&json!({"name": name, "public_key": public_key})).once();
        Ok(self.0.client.json::<Answer<SshKey>>(&call).await?.data.name)
    }
}
