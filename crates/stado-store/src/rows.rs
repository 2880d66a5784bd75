//! Converts database rows into records.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;
use stado_model::{Attempt, Batch, BatchId, Counts, FailureCounts, Job, JobId, JobState};

use crate::{Result, StoreError};

pub(crate) fn record<T: DeserializeOwned>(row: &AnyRow) -> Result<T> {
    Ok(serde_json::from_str(row.try_get("record")?)?)
}

pub(crate) fn number<T: TryFrom<i64>>(row: &AnyRow, column: &str) -> Result<T> {
    let value: i64 = row.try_get(column)?;
    value.try_into().map_err(|_| damaged(format!("{column} is {value}")))
}

fn damaged(error: impl ToString) -> StoreError {
    StoreError::Damaged(error.to_string())
}

pub(crate) fn counts(row: &AnyRow) -> Result<Counts> {
    let mut counts = Counts::default();
    for state in JobState::ALL {
        *counts.get_mut(state) = number(row, state.as_str())?;
    }
    Ok(counts)
}

pub(crate) fn batch(row: &AnyRow) -> Result<Batch> {
    Ok(Batch {
        id: BatchId(number(row, "id")?),
        request_key: row.try_get("request_key")?,
        spec: serde_json::from_str(row.try_get("spec")?)?,
        range: row.try_get::<&str, _>("indexes")?.parse().map_err(damaged)?,
        submitted_at: Timestamp::from_millisecond(row.try_get("submitted_at")?).map_err(damaged)?,
        next_index: number(row, "next_index")?,
        counts: counts(row)?,
        cancelled: row.try_get::<i64, _>("is_cancelled")? != 0,
        waiting: row.try_get("waiting")?,
        state: serde_json::from_str(row.try_get("course")?)?,
    })
}

pub(crate) fn job(row: &AnyRow) -> Result<Job> {
    let name: &str = row.try_get("state")?;
    let state = JobState::ALL.into_iter().find(|state| state.as_str() == name);
    Ok(Job {
        id: JobId { batch: BatchId(number(row, "batch")?), index: number(row, "job_index")? },
        state: state.ok_or_else(|| damaged(format!("a job's state is {name}")))?,
        attempts: number(row, "attempts")?,
        failure_counts: FailureCounts {
            failures: number(row, "failures")?,
            losses: number(row, "losses")?,
        },
        exit_code: row.try_get::<Option<i64>, _>("exit_code")?.and_then(|c| c.try_into().ok()),
        reason: row.try_get("reason")?,
    })
}

pub(crate) fn job_and_attempt(row: &AnyRow) -> Result<(Job, Option<Attempt>)> {
    let attempt = row.try_get::<Option<&str>, _>("record")?.map(serde_json::from_str);
    Ok((job(row)?, attempt.transpose()?))
}
