//! Volumes, and the writable mounts of running attempts.

use sqlx::{Row, query};
use stado_model::{AttemptId, AttemptMount, Volume, VolumeName};

use crate::database::Durability;
use crate::{Result, Store, rows};

impl Store {
    pub async fn volume(&self, name: &VolumeName) -> Result<Option<Volume>> {
        let found = query("SELECT record FROM volumes WHERE name = $1").bind(name.to_string());
        found.fetch_optional(&self.pool).await?.as_ref().map(rows::record).transpose()
    }

    pub async fn volumes(&self) -> Result<Vec<Volume>> {
        let all = query("SELECT record FROM volumes ORDER BY name").fetch_all(&self.pool).await?;
        all.iter().map(rows::record).collect()
    }

    /// Writes a volume, the mount at a position of an attempt, or both at once.
    pub async fn save_volume(
        &self,
        volume: Option<&Volume>,
        mount: Option<(AttemptId, u32, &AttemptMount)>,
    ) -> Result<()> {
        let mut transaction = self.begin_apart(Durability::Synced).await?;
        if let Some(volume) = volume {
            let sql = "INSERT INTO volumes VALUES ($1, $2) \
                       ON CONFLICT (name) DO UPDATE SET record = excluded.record";
            let write = query(sql).bind(volume.name.to_string());
            write.bind(serde_json::to_string(volume)?).execute(&mut *transaction).await?;
        }
        if let Some((attempt, position, mount)) = mount {
            let sql = "INSERT INTO attempt_mounts VALUES ($1, $2, $3) \
                       ON CONFLICT (attempt, position) DO UPDATE SET record = excluded.record";
            let write = query(sql).bind(attempt.to_string()).bind(i64::from(position));
            write.bind(serde_json::to_string(mount)?).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn delete_volume(&self, name: &VolumeName) -> Result<()> {
        let mut transaction = self.begin_apart(Durability::Synced).await?;
        let delete = query("DELETE FROM volumes WHERE name = $1").bind(name.to_string());
        delete.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// The mounts that the attempt has opened, with their positions.
    pub async fn mounts_of(&self, attempt: AttemptId) -> Result<Vec<(u32, AttemptMount)>> {
        let found = query("SELECT position, record FROM attempt_mounts WHERE attempt = $1");
        let found = found.bind(attempt.to_string()).fetch_all(&self.pool).await?;
        found.iter().map(|row| Ok((rows::number(row, "position")?, rows::record(row)?))).collect()
    }

    /// Every mount that has been opened and not yet deleted, with its attempt.
    pub async fn mounts(&self) -> Result<Vec<(String, AttemptMount)>> {
        let all = query("SELECT attempt, record FROM attempt_mounts").fetch_all(&self.pool).await?;
        all.iter().map(|row| Ok((row.try_get("attempt")?, rows::record(row)?))).collect()
    }

    pub async fn delete_mounts(&self, attempts: &[String]) -> Result<()> {
        for attempts in attempts.chunks(crate::MAX_ROWS) {
            let mut transaction = self.begin_apart(Durability::Deferred).await?;
            for attempt in attempts {
                let delete = query("DELETE FROM attempt_mounts WHERE attempt = $1").bind(attempt);
                delete.execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}
