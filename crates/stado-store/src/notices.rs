//! The webhook's outbox. A sent notice is kept for a while, so that it is not created twice.

use jiff::Timestamp;
use sqlx::query;
use stado_model::Notice;

use crate::{Result, Store, rows};

impl Store {
    /// The oldest unsent notices.
    pub async fn due_notices(&self) -> Result<Vec<Notice>> {
        let due = query("SELECT record FROM notices WHERE is_due = 1 ORDER BY made_at LIMIT 100");
        self.all(due, rows::record).await
    }

    pub async fn mark_notice_sent(&self, id: &str) -> Result<()> {
        query("UPDATE notices SET is_due = 0 WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn delete_notices(&self, before: Timestamp) -> Result<()> {
        let forget = query("DELETE FROM notices WHERE made_at < $1").bind(before.as_millisecond());
        forget.execute(&self.pool).await?;
        Ok(())
    }
}
