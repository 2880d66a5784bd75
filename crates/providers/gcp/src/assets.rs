//! The project's machines, disks and addresses, from Cloud Asset Inventory.

use stado_core::account::{Asset, Assets};
use stado_core::prelude::*;

use crate::Gcp;
use crate::provider::quota::SERVICE;
use crate::wire::last_segment;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    name: String,
    asset_type: String,
    #[serde(default)]
    location: String,
    #[serde(default)]
    state: String,
}

#[async_trait]
impl Assets for Gcp {
    async fn assets(&self) -> Result<Vec<Asset>> {
        let search = format!("{}:searchAllResources", self.config.project);
        let mut request = Request::get("list assets", &self.api.assets, &[&search])
            .needing("cloudasset.assets.searchAllResources");
        for kind in ["Instance", "Disk", "Address"] {
            request = request.query("assetTypes", &format!("{SERVICE}/{kind}"));
        }
        let asset = |Resource { name, asset_type, location, state }| {
            let kind = last_segment(&asset_type).to_lowercase().replace("instance", "machine");
            Asset::new(&kind, last_segment(&name), &location, &state)
        };
        Ok(self.api.all(&request).await?.into_iter().map(asset).collect())
    }
}
