//! The parts of working folders and inputs, on their way into the store.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_content::Digest;
use stado_model::Bundle;

use super::upload_body::UploadBody;
use super::{Acting, Answer, Failure};

const LARGEST: u64 = 4 << 40;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Extent {
    /// Where in the bundle the body starts.
    offset: u64,
    /// Of the whole bundle.
    bytes: u64,
}

pub(super) async fn progress(
    State(acting): State<Acting>,
    Json(bundles): Json<Vec<Bundle>>,
) -> Answer<Vec<Option<u64>>> {
    let _busy = acting.hub.uploads.token();
    Ok(Json(acting.hub.records.objects.progress_of(bundles).await?))
}

/// False if what arrived has another hash.
pub(super) async fn put(
    State(acting): State<Acting>,
    Path(sha256): Path<String>,
    Query(Extent { offset, bytes }): Query<Extent>,
    body: Body,
) -> Answer<bool> {
    if bytes > LARGEST {
        return Err(Failure::too_large("a file of an input may have 4 TiB at most"));
    }
    let bundle = Bundle { sha256, bytes };
    let mut body = UploadBody::new(body, &acting.hub.uploads);
    let expected = bundle.clone();
    let is_right = move |path: &std::path::Path| Ok(Digest::of_file(path)?.finish() == expected);
    let stored = acting.hub.records.objects.receive(&bundle, offset, body.reader(), is_right).await;
    stored.map(Json).map_err(|error| body.failure(error))
}
