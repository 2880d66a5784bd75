//! Lists the locations for `stado setup`.

use stado_core::prelude::*;

use crate::{VoltagePark, descriptor};

pub(crate) struct SetupGuide(pub(crate) VoltagePark);

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "location" {
            return Ok(None);
        }
        let locations = self.0.locations().await?;
        Ok(Some(Choices::some(locations.into_iter().map(|it| Choice::new(it.id, "")))))
    }
}
