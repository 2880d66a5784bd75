//! A host of ours that is offered for rent at a marketplace.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;
use stado_core::marketplace::Standing;

/// The state of the host that we offer at a marketplace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MarketplaceState {
    /// The registered host, if it is not the coordinator's own.
    pub host: Option<String>,
    /// The end of a listing that we may have made and have not withdrawn. It is recorded before
    /// the call, since the marketplace's reads can lag.
    pub offered_until: Option<Timestamp>,
    /// The marketplace's answer to the last read.
    pub standing: Option<Standing>,
    pub auto_list: Option<AutoList>,
}

impl MarketplaceState {
    pub fn may_be_listed(&self) -> bool {
        self.offered_until.is_some() || self.standing.as_ref().is_some_and(|it| it.listed)
    }

    pub fn is_rented(&self) -> bool {
        self.standing.as_ref().is_some_and(|standing| standing.rentals > 0)
    }
}

/// The terms of a listing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListingTerms {
    /// The hourly price of one GPU.
    pub price: Money,
    /// How long the listing lasts, which is also the longest that a renter can keep the host.
    #[serde(rename = "duration_seconds", with = "crate::seconds")]
    #[schemars(with = "f64")]
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AutoList {
    pub ask: ListingTerms,
    /// How long the host must have been idle.
    #[serde(rename = "idle_seconds", with = "crate::seconds")]
    #[schemars(with = "f64")]
    pub after: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MarketOrder {
    List(ListingTerms),
    /// Withdraws the listing and turns off auto-listing, which would otherwise list it again.
    Unlist,
    AutoList(Option<AutoList>),
}
