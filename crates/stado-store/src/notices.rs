//! The webhook's outbox. A notice stays for a while once it is sent, so that it is not made twice.

use jiff::Timestamp;
use sqlx::query;
use stado_model::Notice;

use crate::{Result, Store, rows};

impl Store {
    /// The oldest of those that have not been sent.
    pub async fn due_notices(&self) -> Result<Vec<Notice>> {
        let due = query("SELECT record FROM notices WHERE is_due = 1 ORDER BY made_at LIMIT 100");
        self.all(due, rows::record).await
    }

    pub async fn settle_notice(&self, id: &str) -> Result<()> {
        query("UPDATE notices SET is_due = 0 WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn forget_notices(&self, before: Timestamp) -> Result<()> {
        let forget = query("DELETE FROM notices WHERE made_at < $1").bind(before.as_millisecond());
        forget.execute(&self.pool).await?;
        Ok(())
    }
}
