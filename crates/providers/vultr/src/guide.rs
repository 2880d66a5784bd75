//! The regions that have GPU plans, and adding an SSH key to an account.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use http::Method;
use serde::Deserialize;
use serde_json::json;
use stado_core::client::Request;
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

use crate::wire::Plan;
use crate::{Config, Vultr, descriptor, offers};

const KEYS: &str = "ssh-keys";

struct Lists(Vultr);

#[derive(Deserialize)]
struct SshKey {
    id: String,
    #[serde(default, rename = "ssh_key")]
    line: String,
}

#[derive(Deserialize)]
struct Created {
    ssh_key: SshKey,
}

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Box<dyn Guide>> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Box::new(Lists(Vultr::unchecked(config, credentials)?)))
}

#[async_trait]
impl Guide for Lists {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    /// A plan names a region only while it is sold there, so others may do later.
    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "region" {
            return Ok(None);
        }
        let added = &self.0.config.common.offers;
        let mut plans: Vec<Plan> = self.0.all("list plans", "plans").await?;
        plans.retain(|plan| {
            offers::of_plan(&plan.id).is_some()
                || added.iter().any(|offer| offer.instance_type == plan.id)
        });
        let regions = BTreeSet::from_iter(plans.into_iter().flat_map(|plan| plan.locations));
        Ok(Some(Choices::some(regions.into_iter().map(|region| Choice::new(region, "")))))
    }

    async fn register_ssh_key(&self, name: &str, public_key: &str) -> Result<String> {
        let material = public_key.split_whitespace().nth(1);
        let mut keys = self.0.all::<SshKey>("list SSH keys", KEYS).await?.into_iter();
        if let Some(known) = keys.find(|it| it.line.split_whitespace().nth(1) == material) {
            return Ok(known.id);
        }
        let call = Request::new("create SSH key", Method::POST, &self.0.base, &[KEYS]);
        let call = call.json(&json!({"name": name, "ssh_key": public_key})).once();
        Ok(self.0.client.json::<Created>(&call).await?.ssh_key.id)
    }
}
