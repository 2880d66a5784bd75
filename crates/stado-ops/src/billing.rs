//! The vendors' own figures for balance, usage, credits and prices.

use futures_util::future::join_all;
use stado_core::account::{Figure, Subject};
use stado_protocol::{Billing, Statement};

use crate::{Operator, Result};

impl Operator {
    /// Reads one provider, or all enabled ones concurrently.
    pub async fn billing(&self, only: Option<&str>) -> Result<Billing> {
        let statements = self.vendors(only)?.into_iter().map(|id| self.statement(id));
        Ok(Billing { providers: join_all(Vec::from_iter(statements)).await })
    }

    async fn statement(&self, provider: &str) -> Statement {
        let figures = match self.adapter(provider).map(|adapter| adapter.billing) {
            Ok(Some(billing)) => billing.figures().await,
            Ok(None) => Vec::new(),
            Err(error) => vec![Figure::unknown(Subject::Health, "account", error)],
        };
        Statement { provider: provider.to_owned(), figures }
    }
}
