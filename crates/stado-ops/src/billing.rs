//! The vendors' own view of the accounts' money.

use futures_util::future::join_all;
use serde::Serialize;
use stado_core::account::{Figure, Subject};

use crate::{Operator, Result};

#[derive(Debug, Serialize)]
pub struct Statement {
    pub provider: &'static str,
    /// Empty where the vendor tells Stado nothing of its billing.
    pub figures: Vec<Figure>,
}

impl Operator<'_> {
    /// Reads one provider, or all that are enabled, at the same time.
    pub async fn billing(&self, only: Option<&str>) -> Result<Vec<Statement>> {
        let statement = async |provider| {
            let figures = match self.adapter(provider).map(|adapter| adapter.billing) {
                Ok(Some(billing)) => billing.figures().await,
                Ok(None) => Vec::new(),
                Err(error) => vec![Figure::unknown(Subject::Health, "account", error)],
            };
            Statement { provider, figures }
        };
        Ok(join_all(self.vendors(only)?.into_iter().map(statement)).await)
    }
}
