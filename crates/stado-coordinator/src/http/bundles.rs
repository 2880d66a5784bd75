//! The parts of working folders and inputs, on their way into the store.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use futures_util::TryStreamExt;
use serde::Deserialize;
use stado_api::archive::Digest;
use stado_model::Bundle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Answer, Owner};

#[derive(Deserialize)]
pub(super) struct Extent {
    offset: u64,
    /// Of the whole bundle.
    bytes: u64,
}

pub(super) async fn progress(
    State(owner): State<Owner>,
    Json(bundles): Json<Vec<Bundle>>,
) -> Answer<Vec<Option<u64>>> {
    let _busy = owner.hub.uploads.token();
    Ok(Json(owner.hub.records.objects.progress_of(bundles).await?))
}

/// False if what arrived has another hash.
pub(super) async fn put(
    State(owner): State<Owner>,
    Path(sha256): Path<String>,
    Query(Extent { offset, bytes }): Query<Extent>,
    body: Body,
) -> Answer<bool> {
    let _busy = owner.hub.uploads.token();
    let bundle = Bundle { sha256, bytes };
    let rest = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let (rest, expected) = (SyncIoBridge::new(rest), bundle.clone());
    let is_right = move |path: &std::path::Path| Ok(Digest::of_file(path)?.finish() == expected);
    Ok(Json(owner.hub.records.objects.receive(&bundle, offset, rest, is_right).await?))
}
