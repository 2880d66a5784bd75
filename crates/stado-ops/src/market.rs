//! Reads the listing and the earnings of our own host at a marketplace.

use std::time::Duration;

use jiff::Timestamp;
use stado_protocol::{ApiError, EarningsReport, MarketQuery, MarketReport};

use crate::{Operator, Result};

impl Operator {
    pub async fn market_report(&self, name: &str, query: MarketQuery) -> Result<MarketReport> {
        let provider = self.marketplace_id(name)?;
        let mut report = MarketReport::default();
        if !query.standing && query.earnings_seconds.is_none() {
            return Ok(report);
        }
        let no_market = || ApiError::refused(format!("{provider} does not list hosts for rent"));
        let market = self.adapter(provider)?.marketplace.ok_or_else(no_market)?;
        if query.standing {
            report.standing = Some(market.standing().await?);
        }
        if let Some(seconds) = query.earnings_seconds {
            let now = Timestamp::now();
            let since = now - Duration::from_secs(seconds.into());
            let sums = market.earnings(since, now).await;
            let error = sums.as_ref().err().map(ToString::to_string);
            report.earnings = Some(EarningsReport { since, sums: sums.ok(), error });
            let records = self.store().await?.providers().await.map_err(ApiError::internal)?;
            let record = records.into_iter().find(|record| record.id == provider);
            report.auto_list = record.and_then(|record| record.selling.auto_list);
        }
        Ok(report)
    }

    /// Checks the fence, and that the provider is a marketplace.
    fn marketplace_id(&self, name: &str) -> Result<&'static str> {
        let vendor = self.registry.admit(name, &self.profile.selection)?.descriptor();
        if vendor.sells {
            return Ok(vendor.id);
        }
        let marketplaces = self.registry.descriptors().filter(|it| it.sells).map(|it| it.id);
        Err(ApiError::refused(format!(
            "{} does not list hosts for rent; the marketplaces in this build are: {}",
            vendor.id,
            Vec::from_iter(marketplaces).join(", ")
        )))
    }
}
