//! Gets a running job's machine to store the files that the job has written so far.

use std::path::PathBuf;
use std::time::Duration;

use stado_model::{JobState, Stage};
use stado_protocol::content::{ContentId, SnapshotRequest, SnapshotState};
use stado_protocol::{ApiError, JobStatus};

use super::Fetch;
use super::layers::Layer;
use crate::routes;

const FIRST_DELAY: Duration = Duration::from_millis(5);
const MAX_DELAY: Duration = Duration::from_millis(500);

impl Fetch<'_> {
    /// None if the job's command is not running.
    pub(super) async fn snapshot(&self, job: &JobStatus) -> Result<Option<Layer>, ApiError> {
        let is_running = job.state == JobState::Running && job.stage == Some(Stage::Running);
        let Some(attempt) = job.history.last().filter(|_| is_running).map(|it| it.id) else {
            return Ok(None);
        };
        let request = SnapshotRequest { include: self.include.patterns().to_vec() };
        let number = self.session.call(routes::TAKE_SNAPSHOT.at(attempt), &request).await?;
        let mut delay = FIRST_DELAY;
        loop {
            tokio::time::sleep(delay).await;
            delay = MAX_DELAY.min(delay * 2);
            match self.session.call(routes::SNAPSHOT.at(attempt).at(number), &()).await? {
                SnapshotState::Pending => {}
                SnapshotState::Failed { cause } => return Err(ApiError::refused(cause)),
                SnapshotState::Stored => break,
            }
        }
        let id = ContentId::Snapshot(attempt, number);
        Ok(Some(Layer { id, job: job.id, inside: PathBuf::new(), bytes: 0 }))
    }
}
