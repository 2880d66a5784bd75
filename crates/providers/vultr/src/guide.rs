//! Lists the regions that have GPU plans, and registers an SSH key.

use std::collections::BTreeSet;

use stado_core::prelude::*;

use crate::wire::Plan;
use crate::{Vultr, descriptor, plan_offer};

const KEYS: &str = "ssh-keys";

pub(crate) struct SetupGuide(pub(crate) Vultr);

#[derive(Deserialize)]
struct SshKey {
    id: String,
    #[serde(default, rename = "ssh_key")]
    line: String,
}

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    /// A plan lists a region only while it is sold there, so the list is partial.
    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "region" {
            return Ok(None);
        }
        let added = &self.0.config.common.offers;
        let mut plans: Vec<Plan> = self.0.all("list plans", "plans").await?;
        plans.retain(|plan| {
            plan_offer(&plan.id).is_some()
                || added.iter().any(|offer| offer.instance_type == plan.id)
        });
        let regions =
            BTreeSet::from_iter(plans.into_iter().flat_map(|plan| plan.locations.into_inner()));
        Ok(Some(Choices::some(regions.into_iter().map(|region| Choice::new(region, "")))))
    }

    async fn register_ssh_key(&self, name: &str, public_key: &str) -> Result<String> {
        let mut keys = self.0.all::<SshKey>("list SSH keys", KEYS).await?.into_iter();
        if let Some(known) = keys.find(|key| is_same_ssh_key(&key.line, public_key)) {
            return Ok(known.id);
        }
        let call = self.0.client.post("create SSH key", &[KEYS]);
        let call = call.json(&json!({"name": name, "ssh_key": public_key})).once();
        self.0.client.json(&call.select("ssh_key.id")).await
    }
}
