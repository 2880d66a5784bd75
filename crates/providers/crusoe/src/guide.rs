//! The locations where something is sold.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use stado_core::client::{Client, Request};
use stado_core::credential::CredentialSource;
use stado_core::guide::{Choice, Choices, Guide};
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

use crate::descriptor;
use crate::provider::BASE_URL;
use crate::wire::{Capacity, CrusoeApi, Page};

struct Lists(Client);

pub(crate) fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Box<dyn Guide>> {
    Ok(Box::new(Lists(Client::new(descriptor(), &settings.common, credentials, CrusoeApi)?)))
}

#[async_trait]
impl Guide for Lists {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn choices(&self, key: &str) -> Result<Option<Choices>> {
        if key != "location" {
            return Ok(None);
        }
        let request =
            Request::get("list capacities", &descriptor().url(BASE_URL)?, &["capacities"]);
        let rows = self.0.json::<Page<Capacity>>(&request).await?.items;
        let is_gpu = |kind: &str| descriptor().offers.iter().any(|it| it.instance_type == kind);
        let stocked = |place: &String| {
            let mut there = rows.iter().filter(|row| row.location == *place);
            there.any(|row| row.quantity.0 > 0.0 && is_gpu(&row.instance_type))
        };
        let places = BTreeSet::from_iter(rows.iter().map(|row| &row.location));
        let places = BTreeSet::from_iter(places.into_iter().map(|place| (!stocked(place), place)));
        Ok(Some(Choices::all(places.into_iter().map(|(sold_out, place)| {
            Choice::new(place, if sold_out { "sold out" } else { "in stock" })
        }))))
    }
}
