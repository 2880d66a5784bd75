//! Finds the pipeline that `--pipeline` means.

use anyhow::Result;
use stado_client::Session;
use stado_model::{Pipeline, Target};

use crate::failure::refused;

pub async fn pipeline_of(session: &Session, id: Target) -> Result<Pipeline> {
    let batch = session.summary(Some(id)).await?.batches.pop();
    batch.and_then(|batch| batch.pipeline).ok_or_else(|| {
        refused(format!("{} is not a stage of a pipeline; leave out --pipeline", id.batch()))
    })
}
