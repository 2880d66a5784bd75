use jiff::Timestamp;
use stado_api::{ApiError, Spend, SpendReport};

use crate::{Operator, Result};

impl Operator<'_> {
    /// What counts against each of the budgets that all jobs share.
    pub async fn spend(&self) -> Result<Spend> {
        let now = Timestamp::now();
        let machines = self.store().await?.machines_billed_after(SpendReport::horizon(now)).await;
        Ok(SpendReport::of(&machines.map_err(ApiError::broken)?, self.profile.budgets, now).now)
    }
}
