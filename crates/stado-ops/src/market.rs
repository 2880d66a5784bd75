//! How our own host stands at a marketplace.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use stado_core::marketplace::{Earnings, Marketplace, Standing};
use stado_model::AutoList;
use stado_protocol::ApiError;

use crate::{Operator, Result, refused};

#[derive(Debug)]
pub struct MarketReport {
    pub standing: Standing,
    pub auto_list: Option<AutoList>,
    pub earnings: EarningsReport,
}

/// A key can be allowed to list a host and not to read its earnings.
#[derive(Debug, Serialize)]
pub struct EarningsReport {
    pub since: Timestamp,
    #[serde(flatten)]
    pub sums: Option<Earnings>,
    pub error: Option<String>,
}

impl Operator<'_> {
    /// The id of the marketplace that `name` stands for, if the fence admits it.
    pub fn marketplace_id(&self, name: &str) -> Result<&'static str> {
        let vendor = self.registry.admit(name, &self.profile.selection)?.descriptor();
        if vendor.sells {
            return Ok(vendor.id);
        }
        let sellers = self.registry.descriptors().filter(|it| it.sells).map(|it| it.id);
        Err(refused(format!(
            "{} does not list hosts for rent; the marketplaces in this build are: {}",
            vendor.id,
            Vec::from_iter(sellers).join(", ")
        )))
    }

    pub async fn market_standing(&self, provider: &str) -> Result<Standing> {
        Ok(self.marketplace(provider)?.standing().await?)
    }

    /// With what the host earned in the last `period`.
    pub async fn market_report(&self, provider: &str, period: Duration) -> Result<MarketReport> {
        let (market, now) = (self.marketplace(provider)?, Timestamp::now());
        let (standing, since) = (market.standing().await?, now - period);
        let sums = market.earnings(since, now).await;
        let error = sums.as_ref().err().map(ToString::to_string);
        let records = self.store().await?.providers().await.map_err(ApiError::broken)?;
        let record = records.into_iter().find(|record| record.id == provider);
        Ok(MarketReport {
            standing,
            auto_list: record.and_then(|record| record.selling.auto_list),
            earnings: EarningsReport { since, sums: sums.ok(), error },
        })
    }

    fn marketplace(&self, provider: &str) -> Result<Arc<dyn Marketplace>> {
        let none = || refused(format!("{provider} does not list hosts for rent"));
        self.adapter(provider)?.marketplace.ok_or_else(none)
    }
}
