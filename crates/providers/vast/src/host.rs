//! The [`Marketplace`] implementation: listing, unlisting and earnings.

use stado_core::marketplace::{Earnings, Marketplace, Standing, Terms};
use stado_core::prelude::*;

use crate::account::Account;
use crate::wire::{self, Statement};
use crate::{Config, descriptor};

const SECONDS_A_DAY: i64 = 86_400;

/// One machine of a Vast.ai hosting account.
#[derive(Debug)]
pub struct VastHost {
    account: Account,
    config: Config,
}

impl VastHost {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        if config.machine_id == 0 {
            return Err(descriptor().invalid_config(descriptor().missing_setting("machine_id")));
        }
        config.check_terms().map_err(|error| descriptor().invalid_config(error))?;
        Ok(Self { account: Account::new(&config.common, credentials)?, config })
    }

    /// The end, the discount and the volume are always sent. Left out, they mean no end, up to 40%
    /// off, and half of the free disk.
    fn listing(&self, terms: &Terms) -> Value {
        let config = &self.config;
        let price = terms.price.as_dollars();
        let mut body = json!({
            "machine": config.machine_id,
            "price_gpu": price,
            "price_min_bid": config.min_bid.map_or(price, Money::as_dollars),
            "min_chunk": config.min_gpus.unwrap_or(1),
            "end_date": terms.until.as_second(),
            "credit_discount_max": f64::from(config.prepay_discount) / 100.0,
            "vol_size": config.volume_gb,
        });
        for (field, price) in [
            ("price_disk", config.disk_price),
            ("price_inetu", config.upload_price),
            ("price_inetd", config.download_price),
            ("vol_price", config.volume_price),
        ] {
            set_opt(&mut body, field, price.map(Money::as_dollars));
        }
        body
    }
}

#[async_trait]
impl Marketplace for VastHost {
    async fn standing(&self) -> Result<Standing> {
        let id = self.config.machine_id;
        let machines = self.account.machines().await?;
        let Some(machine) = machines.iter().find(|machine| machine.id() == id) else {
            let ids = Vec::from_iter(machines.iter().map(|machine| machine.id().to_string()));
            let fix = match ids.as_slice() {
                [] => "it hosts none, so store the key of the account that does".to_owned(),
                ids => format!("set vast.machine_id to {}", ids.join(" or ")),
            };
            let problem = format!("the account has no machine {id}; {fix}");
            return Err(descriptor().invalid_config(problem));
        };
        machine.standing()
    }

    async fn list(&self, terms: &Terms) -> Result<()> {
        let path = ["machines", "create_asks"];
        self.account.write(wire::LIST, Method::PUT, &path, &self.listing(terms)).await
    }

    async fn unlist(&self) -> Result<()> {
        let path = ["machines", &self.config.machine_id.to_string(), "asks"];
        match self.account.write(wire::UNLIST, Method::DELETE, &path, &json!({})).await {
            // Vast.ai's response for a machine that has no offer is not documented.
            Err(error) if error.kind() == ErrorKind::NotFound && !self.standing().await?.listed => {
                Ok(())
            }
            response => response,
        }
    }

    /// Vast.ai counts in days of UTC, so the span is widened to whole ones.
    async fn earnings(&self, since: Timestamp, until: Timestamp) -> Result<Earnings> {
        let first = since.as_second().div_euclid(SECONDS_A_DAY);
        let last = (until.as_second() + SECONDS_A_DAY - 1).div_euclid(SECONDS_A_DAY);
        let id = self.config.machine_id;
        let configure = |request: Request| {
            (request.query("sday", &first.to_string()).query("eday", &last.to_string()))
                .query("machid", &id.to_string())
                .needing("billing_read")
        };
        let path = ["users", "me", "machine-earnings"];
        Ok(self.account.read::<Statement>(wire::EARNINGS, &path, configure).await?.earnings_of(id))
    }
}
