//! Lists the locations for `stado setup`.

use stado_core::prelude::*;

use crate::{Oblivus, descriptor};

pub(crate) struct SetupGuide(pub(crate) Oblivus);

#[async_trait]
impl Guide for SetupGuide {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "location" {
            return Ok(None);
        }
        let stocks = self.0.read_stocks().await?;
        Ok(Some(Choices::some(stocks.sites().into_iter().map(|site| Choice::new(site, "")))))
    }
}
