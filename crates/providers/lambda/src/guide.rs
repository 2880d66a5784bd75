//! Lists an account's regions, SSH keys and image families, and registers a key.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use stado_core::prelude::*;

use crate::wire::{CatalogueEntry, Region};
use crate::{Lambda, descriptor};

pub(crate) struct SetupGuide(pub(crate) Lambda);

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

impl SetupGuide {
    /// Stock is scarce, so the region with the most types in stock comes first.
    async fn regions(&self) -> Result<Choices> {
        let mut regions: Vec<Region> = self.0.read("list regions", "regions").await?;
        let types: BTreeMap<String, CatalogueEntry> =
            self.0.read("list instance types", "instance-types").await?;
        let stocked = |it: &Region| types.values().filter(|kind| kind.in_stock(&it.name)).count();
        regions.sort_by_key(|region| Reverse(stocked(region)));
        Ok(Choices::all(regions.iter().map(|region| {
            let place = self.0.client.quote(&region.description);
            Choice::new(&region.name, format!("{place}; types in stock: {}", stocked(region)))
        })))
    }

    async fn families(&self, region: &str) -> Result<Choices> {
        let images: Vec<Image> = self.0.read("list images", "images").await?;
        let here = images.into_iter().filter(|it| it.region.name.eq_ignore_ascii_case(region));
        let families =
            BTreeSet::from_iter(here.map(|it| (it.family.starts_with("ubuntu"), it.family)));
        Ok(Choices::all(families.into_iter().map(|(is_bare, family)| {
            Choice::new(family, if is_bare { "may lack CUDA" } else { "" })
        })))
    }

    async fn keys(&self) -> Result<Vec<SshKey>> {
        self.0.read("list SSH keys", "ssh-keys").await
    }
}

#[async_trait]
impl Guide for SetupGuide {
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
        let mut keys = self.keys().await?.into_iter();
        if let Some(known) = keys.find(|key| is_same_ssh_key(&key.public_key, public_key)) {
            return Ok(known.name);
        }
        let call = self.0.client.post("add SSH key", &["ssh-keys"]);
        let call = call.json(&json!({"name": name, "public_key": public_key})).once();
        self.0.client.json(&call.select("data.name")).await
    }
}
