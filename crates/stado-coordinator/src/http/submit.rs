use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use stado_api::archive::check_input_name;
use stado_api::link::AGENT_VARIABLES;
use stado_api::{ApiError, ClientProfile, ErrorCode, SubmitRequest, Submitted};
use stado_config::Profile;
use stado_engine::{Reply, Request, Submission};
use stado_model::{Bundle, Command, JobId, JobSpec, Preview, Secret};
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
    bounds::submission(&request).map_err(|problem| ApiError::new(ErrorCode::Refused, problem))?;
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
        Err(ApiError::new(ErrorCode::Refused, problem).into())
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
        let (mut hash, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; 256 << 10]);
        while let length @ 1.. = source.read(&mut buffer)? {
            hash.update(&buffer[..length]);
            to.write_all(&buffer[..length])?;
        }
        let whole = hex::encode(hash.finish()) == sha256;
        whole.then_some(()).ok_or_else(|| io::Error::other("what arrived has another hash"))
    };
    Ok(Json(acting.hub.records.objects.put(&key, copy).await?))
}

/// A sealed value from a client could be another's, out of a backup. Only a rerun carries one on.
fn take_from(caller: &Caller, spec: &mut JobSpec) -> Result<()> {
    spec.user.clone_from(&caller.user);
    if spec.secrets.values().any(|secret| matches!(secret, Secret::Sealed(_))) {
        let problem = "only the coordinator seals a secret; give its value under `secrets`";
        return Err(ApiError::new(ErrorCode::Refused, problem));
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
    let checked = well_formed(&request.spec).and_then(|()| bounds::submission(request));
    checked.map_err(|problem| ApiError::new(ErrorCode::Refused, problem))?;
    share_cores(request);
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

fn well_formed(spec: &JobSpec) -> Result<(), String> {
    let words = match &spec.command {
        Command::Shell(line) => std::slice::from_ref(line),
        Command::Argv(words) => words,
    };
    if let Some(name) = AGENT_VARIABLES.iter().find(|name| spec.env.contains_key(**name)) {
        return Err(format!(
            "Stado sets {name} for each job, so --env cannot; leave it out, or set it in the \
             command itself"
        ));
    }
    spec.inputs.keys().try_for_each(|name| check_input_name(name))?;
    let variables = || spec.env.iter().chain(&spec.host_env);
    let problem = if words.first().is_none_or(|first| first.trim().is_empty()) {
        "the command is empty; give one after --"
    } else if words
        .iter()
        .chain(variables().map(|(_, value)| value))
        .any(|text| text.contains('\0'))
    {
        "the command or a variable holds a NUL character"
    } else if variables().any(|(name, _)| name.is_empty() || name.contains(['=', '\0'])) {
        "a variable's name is empty or holds `=`"
    } else if spec
        .image
        .as_ref()
        .is_some_and(|i| i.is_empty() || !i.chars().all(|c| c.is_ascii_graphic()))
    {
        "--image must name a container image, such as pytorch/pytorch:latest"
    } else if spec.need.cpus == 0 || spec.need.gpu.as_ref().is_some_and(|gpu| gpu.count == 0) {
        "a job needs at least one CPU, and one GPU if it names any"
    } else if spec.timeout.is_some_and(|t| t.is_zero() || t > Duration::from_hours(24 * 3660)) {
        "the timeout must be more than zero and at most ten years"
    } else {
        return Ok(());
    };
    Err(problem.to_owned())
}
