//! The routes by which an agent gets signed URLs. `stado_protocol::remote` lists them.

use std::sync::Arc;

use axum::extract::Path;
use axum::routing::post;
use axum::{Extension, Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use stado_model::{AttemptId, Bundle, SignedRequest};
use stado_protocol::ApiError;
use stado_protocol::content::{OpenedMount, Target};
use stado_protocol::remote::{
    Answer, FileAccess, FinishRequest, MAX_FILES, NewObject, PartRequest, RelayRequest,
    RemoteFailure, StoredResultsRequest, Upload,
};

use crate::Result;
use crate::agents::registry::Admitted;

type Agent = Extension<Arc<Admitted>>;
type Folder = Path<(AttemptId, Target)>;

/// The caller must admit the agent first.
pub(super) fn routes() -> Router {
    Router::new()
        .route("/given/{sha256}/urls", post(urls))
        .route("/given/{sha256}/relay", post(relay))
        .route("/attempts/{attempt}/{target}/bucket/open", post(open))
        .route("/attempts/{attempt}/{target}/bucket/stored", post(stored))
        .route("/attempts/{attempt}/{target}/bucket/begin", post(begin))
        .route("/attempts/{attempt}/{target}/bucket/part", post(part))
        .route("/attempts/{attempt}/{target}/bucket/finish", post(finish))
        .route("/attempts/{attempt}/{target}/bucket/delete", post(delete))
}

async fn urls(
    agent: Agent,
    Path(sha256): Path<String>,
    Json(paths): Json<Vec<String>>,
) -> Json<Answer<Vec<FileAccess>>> {
    answer(async { agent.link.grants.file_urls(&sha256, limited(paths)?).await }).await
}

async fn relay(
    agent: Agent,
    Path(sha256): Path<String>,
    Json(request): Json<RelayRequest>,
) -> Json<Answer<String>> {
    let bytes = agent.link.grants.relay(&sha256, request);
    answer(async { Ok(BASE64_STANDARD.encode(bytes.await?)) }).await
}

async fn open(agent: Agent, Path((attempt, target)): Folder) -> Json<Answer<OpenedMount>> {
    answer(async { agent.link.grants.open_bucket(attempt, mount_position(target)?).await }).await
}

async fn stored(
    agent: Agent,
    Path((attempt, _)): Folder,
    Json(request): Json<StoredResultsRequest>,
) -> Json<Answer<Option<Bundle>>> {
    answer(agent.link.grants.grant_stored_results(attempt, request)).await
}

async fn begin(
    agent: Agent,
    Path((attempt, target)): Folder,
    Json(objects): Json<Vec<NewObject>>,
) -> Json<Answer<Vec<Answer<Upload>>>> {
    answer(async {
        let writer = agent.link.grants.bucket_writer(attempt, target).await?;
        let uploads = writer.begin_all(limited(objects)?).await;
        // The agent repeats the whole request after an outage.
        if let Some(outage) =
            uploads.iter().find_map(|it| it.clone().err().filter(|it| it.retryable))
        {
            return Err(outage);
        }
        Ok(uploads.into_iter().map(|upload| upload.map_err(failure)).collect())
    })
    .await
}

async fn part(
    agent: Agent,
    Path((attempt, target)): Folder,
    Json(request): Json<PartRequest>,
) -> Json<Answer<SignedRequest>> {
    let writer = agent.link.grants.bucket_writer(attempt, target);
    answer(async { writer.await?.sign_part(request).await }).await
}

async fn finish(
    agent: Agent,
    Path((attempt, target)): Folder,
    Json(request): Json<FinishRequest>,
) -> Json<Answer<String>> {
    let writer = agent.link.grants.bucket_writer(attempt, target);
    answer(async { writer.await?.finish(request).await }).await
}

async fn delete(
    agent: Agent,
    Path((attempt, target)): Folder,
    Json(paths): Json<Vec<String>>,
) -> Json<Answer<()>> {
    answer(async {
        mount_position(target)?;
        let writer = agent.link.grants.bucket_writer(attempt, target).await?;
        writer.delete_all(limited(paths)?).await
    })
    .await
}

async fn answer<T>(work: impl Future<Output = Result<T>>) -> Json<Answer<T>> {
    Json(work.await.map_err(failure))
}

fn failure(error: ApiError) -> RemoteFailure {
    RemoteFailure { message: error.message, is_outage: error.retryable }
}

fn limited<T>(files: Vec<T>) -> Result<Vec<T>> {
    let too_many = || ApiError::refused(format!("a request may name {MAX_FILES} files at most"));
    (files.len() <= MAX_FILES).then_some(files).ok_or_else(too_many)
}

fn mount_position(target: Target) -> Result<u32> {
    match target {
        Target::Mount(position) => Ok(position),
        _ => Err(ApiError::refused("this is allowed only in a mount")),
    }
}
