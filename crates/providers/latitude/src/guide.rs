//! The sites that sell GPU plans, and adding an SSH key to a project.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::json;
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

use crate::wire::{Document, Resource};
use crate::{Config, Latitude, descriptor};

const KEYS: &str = "ssh_keys";

struct Lists(Latitude);

#[derive(Deserialize)]
struct SshKey {
    #[serde(default)]
    public_key: String,
}

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Box::new(Lists(Latitude::unchecked(config, credentials)?)))
}

#[async_trait]
impl Guide for Lists {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "site" {
            return Ok(None);
        }
        let plans = self.0.gpu_plans().await?;
        let sites = plans.iter().flat_map(|plan| plan.attributes.sites());
        let mut sites = Vec::from_iter(BTreeSet::from_iter(sites.map(|site| site.to_uppercase())));
        let stocked = |site: &str| plans.iter().any(|plan| plan.attributes.in_stock(site));
        sites.sort_by_key(|site| !stocked(site));
        let label = |site| if stocked(site) { "in stock" } else { "sold out" };
        Ok(Some(Choices::all(sites.iter().map(|site| Choice::new(site, label(site))))))
    }

    async fn register_ssh_key(&self, name: &str, public_key: &str) -> Result<String> {
        let project = descriptor().required("project", &self.0.config.project)?;
        let material = public_key.split_whitespace().nth(1);
        let keys = self.0.all::<SshKey>("list SSH keys", KEYS).await?;
        let is_it = |it: &SshKey| it.public_key.split_whitespace().nth(1) == material;
        if let Some(known) = keys.into_iter().find(|key| is_it(&key.attributes)) {
            return Ok(known.id);
        }
        let fields = json!({"name": name, "project": project, "public_key": public_key});
        let call = self.0.creating("create SSH key", KEYS, fields).once();
        Ok(self.0.client.json::<Document<Resource<SshKey>>>(&call).await?.data.id)
    }
}
