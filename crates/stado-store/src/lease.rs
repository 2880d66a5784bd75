//! The deployment's identity, and the lease that lets one coordinator write.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::to_string as to_json;
use sqlx::{Row, query};
use stado_core::names::Mark;
use stado_model::Login;

use crate::database::format_version;
use crate::{Result, Store, StoreError, rows};

/// The deployment's identity and secrets, created with the database.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub mark: String,
    /// A random prefix for object keys. Batch numbers restart in a new database, so this keeps its
    /// logs and outputs apart from an earlier one's.
    pub namespace: String,
    /// The secret that machines' tokens are derived from.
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

/// The right to commit. It ends when another coordinator takes the lease.
#[derive(Clone)]
pub struct Lease {
    pub deployment: Deployment,
    pub(crate) epoch: i64,
}

impl Lease {
    /// How long after its last renewal another coordinator may take over.
    pub const LENGTH: Duration = Duration::from_secs(9);
}

/// The coordinator that took a lease.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseHolder {
    /// A random id, new for each lease.
    pub term: String,
    /// Its public host and port.
    pub address: Option<String>,
    /// By provider, a digest of the credential and scope that it calls with. None until it has
    /// read its credentials.
    pub accounts: Option<BTreeMap<String, String>>,
}

/// A coordinator that would take over. The leader is listed too, for its successors.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standby {
    /// Its public host and port.
    pub address: String,
    pub login: Option<Login>,
}

impl Store {
    /// Takes over from any earlier coordinator. `fresh` is used only by an empty database.
    pub async fn take_lease(&self, fresh: &Deployment) -> Result<Lease> {
        let lease = self.take(fresh, &LeaseHolder::default(), |_| true).await?;
        lease.ok_or(StoreError::LeaseLost)
    }

    /// Takes the lease if it has expired, or if it belongs to `ended_term`, whose process is known
    /// to be gone.
    pub async fn claim_lease(
        &self,
        fresh: &Deployment,
        holder: &LeaseHolder,
        ended_term: &str,
    ) -> Result<Option<Lease>> {
        self.take(fresh, holder, |current| [ended_term, &holder.term].contains(&&*current.term))
            .await
    }

    async fn take(
        &self,
        fresh: &Deployment,
        holder: &LeaseHolder,
        may_replace: impl Fn(&LeaseHolder) -> bool,
    ) -> Result<Option<Lease>> {
        let mut transaction = self.begin_write().await?;
        // A later release may have migrated the database while this was a standby.
        format_version(&mut transaction).await?;
        // The row is locked, or a renewal could come between this check and the update.
        let check = "UPDATE deployment SET epoch = epoch WHERE expires_at > {now} \
                     RETURNING holder AS record";
        let current = self.timed_query(check).fetch_optional(&mut *transaction).await?;
        if current.as_ref().map(rows::record).transpose()?.is_some_and(|it| !may_replace(&it)) {
            return Ok(None);
        }
        let take = self.timed_query(
            "INSERT INTO deployment VALUES (1, 1, $1, $2, {now} + $3) ON CONFLICT (singleton) \
             DO UPDATE SET epoch = deployment.epoch + 1, holder = $2, expires_at = {now} + $3 \
             RETURNING epoch, record",
        );
        let length = Lease::LENGTH.as_millis() as i64;
        let take = take.bind(to_json(fresh)?).bind(to_json(holder)?).bind(length);
        let row = take.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Some(Lease { epoch: row.try_get("epoch")?, deployment: rows::record(&row)? }))
    }

    /// Makes the lease last for `time` from now. With zero, another may take over immediately.
    pub async fn renew_lease(
        &self,
        lease: &Lease,
        holder: &LeaseHolder,
        time: Duration,
    ) -> Result<()> {
        let renew = "UPDATE deployment SET holder = $1, expires_at = {now} + $2 \
                     WHERE epoch = $3 AND expires_at > {now}";
        let renew = self.timed_query(renew).bind(to_json(holder)?).bind(time.as_millis() as i64);
        match renew.bind(lease.epoch).execute(&self.pool).await?.rows_affected() {
            0 => Err(StoreError::LeaseLost),
            _ => Ok(()),
        }
    }

    /// The leader: the coordinator whose lease has not expired.
    pub async fn leader(&self) -> Result<Option<LeaseHolder>> {
        let sql = "SELECT holder AS record FROM deployment WHERE expires_at > {now}";
        Ok(self.all(self.timed_query(sql), rows::record).await?.pop())
    }

    /// Records that a standby is alive.
    pub async fn register_standby(&self, standby: &Standby) -> Result<()> {
        let sql = "INSERT INTO standbys VALUES ($1, {now}, $2) \
                   ON CONFLICT (address) DO UPDATE SET seen_at = {now}, record = $2";
        let register = self.timed_query(sql).bind(&standby.address).bind(to_json(standby)?);
        register.execute(&self.pool).await?;
        Ok(())
    }

    /// The standbys that were seen `within` this time, ordered by address.
    pub async fn standbys(&self, within: Duration) -> Result<Vec<Standby>> {
        let sql = "SELECT record FROM standbys WHERE seen_at > {now} - $1 ORDER BY address";
        self.all(self.timed_query(sql).bind(within.as_millis() as i64), rows::record).await
    }

    /// The deployment, or none if no coordinator has run yet.
    pub async fn deployment(&self) -> Result<Option<Deployment>> {
        Ok(self.all(query("SELECT record FROM deployment"), rows::record).await?.pop())
    }
}
