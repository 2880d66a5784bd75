//! The deployment's identity, and the lease that lets one coordinator write.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use stado_core::names::Mark;

use crate::{Result, Store, StoreError};

/// Made once, with the database.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub mark: String,
    /// Random. Batch numbers start again in a new database, so this keeps its logs and outputs
    /// apart from an earlier one's.
    pub namespace: String,
    /// Machines' tokens are derived from it.
    pub secret: String,
    /// The coordinator's certificate and its private key, as base64 of their DER forms.
    pub certificate: String,
    pub certificate_key: String,
}

impl Deployment {
    pub fn mark(&self) -> Result<Mark> {
        self.mark.parse().map_err(|error| StoreError::Damaged(format!("the mark: {error}")))
    }
}

/// The right to commit. It ends when another is taken.
pub struct Lease {
    pub deployment: Deployment,
    pub(crate) epoch: i64,
}

impl Store {
    /// Takes over from any earlier coordinator. `fresh` is used only by an empty database.
    pub async fn take_lease(&self, fresh: &Deployment) -> Result<Lease> {
        let mut transaction = self.begin_write().await?;
        let row = sqlx::query(
            "INSERT INTO deployment VALUES (1, 1, $1) \
             ON CONFLICT (singleton) DO UPDATE SET epoch = deployment.epoch + 1 \
             RETURNING epoch, record",
        )
        .bind(serde_json::to_string(fresh)?)
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Lease { epoch: row.try_get("epoch")?, deployment: crate::rows::record(&row)? })
    }

    /// None until a coordinator has run.
    pub async fn deployment(&self) -> Result<Option<Deployment>> {
        let row = sqlx::query("SELECT record FROM deployment").fetch_optional(&self.pool).await?;
        row.as_ref().map(crate::rows::record).transpose()
    }
}
