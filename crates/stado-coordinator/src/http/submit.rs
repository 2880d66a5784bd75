use std::io::{self, Read};
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use stado_api::archive::Digest;
use stado_api::{ApiError, ClientProfile, SubmitRequest, Submitted};
use stado_config::Profile;
use stado_engine::{Reply, Request, Submission};
use stado_model::{Bundle, JobId, JobSpec, Preview, Secret};
use stado_store::Key;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::access::Caller;
use super::{Acting, Answer, Failure, bounds};
use crate::{Result, content, job_secrets};

/// A table's offsets have 32 bits.
const LARGEST_TABLE: u64 = 4 << 30;

pub(super) async fn check(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Json(mut request): Json<SubmitRequest>,
) -> Answer<()> {
    take_from(&caller, &mut request.spec)?;
    prepare(&acting, &caller, &mut request).await?;
    acting.hub.request(Request::Check(Arc::new(request.spec))).await?;
    Ok(Json(()))
}

pub(super) async fn preview(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Json(mut request): Json<SubmitRequest>,
) -> Answer<Preview> {
    take_from(&caller, &mut request.spec)?;
    prepare(&acting, &caller, &mut request).await?;
    let SubmitRequest { request_key, spec, range, steering, .. } = request;
    let submission = Submission { request_key, spec: Arc::new(spec), range, steering };
    match acting.hub.request(Request::Preview(submission)).await? {
        Reply::Previewed(preview) => Ok(Json(*preview)),
        other => Err(ApiError::broken(format!("a preview was answered with {other:?}")).into()),
    }
}

pub(super) async fn submit(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Json(mut request): Json<SubmitRequest>,
) -> Answer<Submitted> {
    take_from(&caller, &mut request.spec)?;
    queue(&acting, &caller, request).await
}

pub(super) async fn queue(
    acting: &Acting,
    caller: &Caller,
    mut request: SubmitRequest,
) -> Answer<Submitted> {
    bounds::submission(&request).map_err(ApiError::refused)?;
    // No user can answer for another's submit by taking its key.
    let request_key = format!("{} {}", caller.name(), request.request_key);
    let records = &acting.hub.records;
    let range = request.range;
    let submitted = |batch, warnings| {
        let job = JobId { batch, index: range.first() };
        Json(Submitted { batch, jobs: range.count(), job, warnings })
    };
    if let Some(batch) = records.store.batch_of_request(&request_key).await? {
        return Ok(submitted(batch.id, Vec::new()));
    }
    let JobSpec { bundle, inputs, sweep, .. } = &request.spec;
    let lacks = |what: &str| {
        let problem = format!("the {what} is not in the store; submit the jobs anew");
        Err(ApiError::refused(problem).into())
    };
    let folder = bundle.iter().map(|root| ("working folder".to_owned(), root));
    let inputs = inputs.iter().map(|(name, root)| (format!("input {name}"), root));
    for (what, root) in folder.chain(inputs).collect::<Vec<_>>() {
        if !content::is_whole(&records.objects, root).await? {
            return lacks(&what);
        }
    }
    for table in sweep.commands.iter().chain(&sweep.picks) {
        if records.objects.size(&Key::table(&table.object)).await? != table.object.bytes {
            return lacks("list of jobs");
        }
    }
    let warnings = prepare(acting, caller, &mut request).await?;
    let spec = Arc::new(request.spec);
    let submission =
        Submission { request_key, spec, range: request.range, steering: request.steering };
    match acting.hub.request(Request::Submit(submission)).await? {
        Reply::Submitted(batch) => Ok(submitted(batch, warnings)),
        other => Err(ApiError::broken(format!("a submit was answered with {other:?}")).into()),
    }
}

pub(super) async fn put_table(
    State(acting): State<Acting>,
    Path(sha256): Path<String>,
    body: Body,
) -> Answer<()> {
    let _busy = acting.hub.uploads.token();
    if body.size_hint().lower() > LARGEST_TABLE {
        return Err(Failure::too_large("a list of jobs may have 4 GiB at most"));
    }
    let key = Key::table(&Bundle { sha256: sha256.clone(), bytes: 0 });
    let stream = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut source = SyncIoBridge::new(stream).take(LARGEST_TABLE);
    let copy = move |to: &mut dyn io::Write| {
        let (mut digest, mut buffer) = (Digest::default(), vec![0; 256 << 10]);
        while let length @ 1.. = source.read(&mut buffer)? {
            digest.update(&buffer[..length]);
            to.write_all(&buffer[..length])?;
        }
        let whole = digest.finish().sha256 == sha256;
        whole.then_some(()).ok_or_else(|| io::Error::other("what arrived has another hash"))
    };
    Ok(Json(acting.hub.records.objects.put(&key, copy).await?))
}

/// A sealed value from a client could be another's, out of a backup. Only a rerun carries one on.
fn take_from(caller: &Caller, spec: &mut JobSpec) -> Result<()> {
    spec.user.clone_from(&caller.user);
    if spec.secrets.values().any(|secret| matches!(secret, Secret::Sealed(_))) {
        let problem = "only the coordinator seals a secret; give its value under `secrets`";
        return Err(ApiError::refused(problem));
    }
    Ok(())
}

/// Brings the engine's policy up to date, refuses what it should not see, seals the submitter's
/// secrets into the spec, and returns warnings.
async fn prepare(
    acting: &Acting,
    caller: &Caller,
    request: &mut SubmitRequest,
) -> Result<Vec<String>> {
    if !caller.is_on_this_host {
        request.profile = None;
    }
    if request.spec.user.is_some() {
        request.spec.host_env.clear();
    }
    let checked = bounds::spec(&request.spec).and_then(|()| bounds::submission(request));
    checked.map_err(ApiError::refused)?;
    share_cores(request);
    request.spec.is_single_job = request.range.count() == 1;
    let mut settings = acting.settings.lock().await;
    settings.reload().await;
    if let Some(problem) = &settings.profile_error {
        return Err(ApiError::misconfigured(problem));
    }
    if let Some(difference) =
        request.profile.as_ref().and_then(|p| difference(p, &settings.profile))
    {
        return Err(ApiError::misconfigured(format!(
            "{difference}; run `stado coordinator stop` and then this command again, which starts \
             a coordinator with your environment (running jobs go on)"
        )));
    }
    let mut warnings = settings.warnings_for(&request.spec);
    drop(settings);
    let secrets = acting.hub.boot.borrow().job_secrets.clone();
    warnings.extend(job_secrets::accept(&secrets, &mut request.spec, &request.secrets).await?);
    Ok(warnings)
}

/// Jobs that are packed onto cores must not each start a thread for every core, as OpenMP would.
fn share_cores(SubmitRequest { spec, range, .. }: &mut SubmitRequest) {
    if range.count() > 1 && spec.need.gpu.is_none() {
        spec.env.entry("OMP_NUM_THREADS".to_owned()).or_insert_with(|| spec.need.cpus.to_string());
    }
}

fn difference(expected: &ClientProfile, actual: &Profile) -> Option<String> {
    if expected.path != actual.path {
        let (actual, expected) = (actual.path.display(), expected.path.display());
        return Some(format!("the running coordinator uses the profile {actual}, not {expected}"));
    }
    let mut overrides = expected.overrides.iter();
    let (path, ours) =
        overrides.find(|(path, ours)| actual.values.get(*path) != ours.value.as_ref())?;
    Some(format!(
        "{} overrides {path}, and the running coordinator does not share that",
        ours.variable
    ))
}
