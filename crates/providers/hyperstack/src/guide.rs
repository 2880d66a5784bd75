//! Lists an account's environments with their images and key pairs, and registers a key.

use stado_core::prelude::*;

use crate::wire::Environment;
use crate::{Hyperstack, descriptor};

pub(crate) struct SetupGuide(pub(crate) Hyperstack);

#[derive(Deserialize)]
struct ImageGroup {
    images: Vec<Named>,
}

#[derive(Deserialize)]
struct KeyPair {
    name: String,
    #[serde(default)]
    public_key: String,
    environment: Named,
}

impl SetupGuide {
    /// Images with drivers come first. The list may be partial, since only one page is read.
    async fn images(&self) -> Result<Choices> {
        let request = self.0.client.get("list images", &["core", "images"]);
        let request = request.query("region", &self.0.read_region().await?);
        let groups: Vec<ImageGroup> = self.0.json(&request.select("images")).await?;
        let mut images = Vec::from_iter(groups.into_iter().flat_map(|group| group.images));
        images.sort_by_key(|it| (!it.name.contains("CUDA"), !it.name.contains("Ubuntu")));
        Ok(Choices::some(images.into_iter().map(|image| Choice::new(image.name, ""))))
    }

    /// A launch takes only a key pair of its own environment.
    async fn keys(&self) -> Result<impl Iterator<Item = KeyPair>> {
        let all: Vec<KeyPair> = self.0.all("list key pairs", "keypairs").await?;
        Ok(all.into_iter().filter(|key| key.environment.name == self.0.config.environment))
    }
}

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        Ok(Some(match key {
            "environment" => {
                let all: Vec<Environment> = self.0.all("list environments", "environments").await?;
                Choices::all(all.into_iter().map(|it| Choice::new(it.name, it.region)))
            }
            _ if self.0.config.environment.is_empty() => return Ok(None),
            "image" => self.images().await?,
            "key_name" => Choices::all(self.keys().await?.map(|key| Choice::new(key.name, ""))),
            _ => return Ok(None),
        }))
    }

    async fn register_ssh_key(&self, name: &str, public_key: &str) -> Result<String> {
        let environment = descriptor().required("environment", &self.0.config.environment)?;
        let mut keys = self.keys().await?;
        if let Some(known) = keys.find(|key| is_same_ssh_key(&key.public_key, public_key)) {
            return Ok(known.name);
        }
        let body = json!({"name": name, "environment_name": environment, "public_key": public_key});
        let call = self.0.client.post("import key pair", &["core", "keypairs"]);
        self.0.json(&call.json(&body).once().select("keypair.name")).await
    }
}
