//! Looks up the sources of a job's inputs and mounts.

use stado_model::BatchSpec;
use stado_protocol::ApiError;

use crate::Result;
use crate::state::AppState;

/// Records in `spec` what each source holds now, and the disk that all of the job's data needs.
/// An error that is not retryable is a refusal, such as a missing object.
pub(crate) async fn resolve(state: &AppState, spec: &mut BatchSpec) -> Result<()> {
    if let Some(source) = spec.sources().next() {
        return Err(ApiError::refused(format!("{source} cannot be used by this build")));
    }
    let disk = state.records.content.disk_for(spec).await;
    spec.need.data = disk.map_err(ApiError::internal)?;
    Ok(())
}
