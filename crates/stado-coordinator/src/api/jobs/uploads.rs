//! The routes that upload the parts of working folders and inputs.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_content::Digest;
use stado_model::Bundle;

use super::upload_body::UploadBody;
use crate::api::JsonResult;
use crate::api::context::Leader;
use crate::http_error::HttpError;

const MAX_PART_BYTES: u64 = 4 << 40;

#[derive(Deserialize, JsonSchema)]
pub(in crate::api) struct Extent {
    /// Where in the bundle the body starts.
    offset: u64,
    /// The size of the whole bundle.
    bytes: u64,
}

pub(in crate::api) async fn progress(
    State(leader): State<Leader>,
    Json(bundles): Json<Vec<Bundle>>,
) -> JsonResult<Vec<Option<u64>>> {
    let _busy = leader.state.uploads.token();
    Ok(Json(leader.state.records.objects.progress_of(bundles).await?))
}

/// Returns false if the received bytes have another hash.
pub(in crate::api) async fn put(
    State(leader): State<Leader>,
    Path(sha256): Path<String>,
    Query(Extent { offset, bytes }): Query<Extent>,
    body: Body,
) -> JsonResult<bool> {
    if bytes > MAX_PART_BYTES {
        return Err(HttpError::too_large("a file of an input may have 4 TiB at most"));
    }
    let bundle = Bundle { sha256, bytes };
    let mut body = UploadBody::new(body, &leader.state.uploads);
    let expected = bundle.clone();
    let has_expected_hash =
        move |path: &std::path::Path| Ok(Digest::of_file(path)?.finish() == expected);
    let stored = leader
        .state
        .records
        .objects
        .receive(&bundle, offset, body.reader(), has_expected_hash)
        .await;
    stored.map(Json).map_err(|error| body.failure(error))
}
