//! The routes that check, preview and queue a batch.

use std::sync::Arc;

use axum::Json;
use stado_config::Profile;
use stado_engine::{Reply, Request, Submission};
use stado_model::{BatchSpec, JobId, JobSpec, Preview, Secret};
use stado_protocol::{ApiError, ClientProfile, SubmitRequest, Submitted};
use stado_store::Key;

use super::validate;
use crate::api::{Caller, JsonResult, Leader};
use crate::storage::{content, sources};
use crate::{Result, secrets};

pub async fn check(
    leader: Leader,
    caller: Caller,
    Json(request): Json<SubmitRequest>,
) -> JsonResult<()> {
    let (submission, _) = prepare(&leader, &caller, sanitize(request)?, None).await?;
    leader.apply(Request::Check(submission.spec)).await
}

pub async fn preview(
    leader: Leader,
    caller: Caller,
    Json(request): Json<SubmitRequest>,
) -> JsonResult<Preview> {
    let (submission, _) = prepare(&leader, &caller, sanitize(request)?, None).await?;
    match leader.state.request(Request::Preview(submission)).await? {
        Reply::Previewed(preview) => Ok(Json(*preview)),
        other => Err(ApiError::internal(format!("a preview was answered with {other:?}")).into()),
    }
}

pub async fn submit(
    leader: Leader,
    caller: Caller,
    Json(request): Json<SubmitRequest>,
) -> JsonResult<Submitted> {
    queue(&leader, &caller, sanitize(request)?, None).await
}

/// For a rerun, `inherited` gives what the coordinator added to the original batch's spec.
pub(super) async fn queue(
    leader: &Leader,
    caller: &Caller,
    request: SubmitRequest,
    inherited: Option<BatchSpec>,
) -> JsonResult<Submitted> {
    validate::submission(&request)?;
    // The key includes the caller's name, so that one user's key never matches another's submit.
    let request_key = format!("{} {}", caller.name(), request.request_key);
    let records = &leader.state.records;
    let range = request.range;
    let submitted = |batch, warnings| {
        let job = JobId { batch, index: range.first() };
        Json(Submitted { batch, jobs: range.count(), job, warnings })
    };
    if let Some(batch) = records.store.batch_of_request(&request_key).await? {
        return Ok(submitted(batch.id, Vec::new()));
    }
    let JobSpec { bundle, inputs, sweep, .. } = &request.spec;
    let missing = |what: &str| {
        let problem = format!("the {what} is not in the store; submit the jobs again");
        Err(ApiError::refused(problem).into())
    };
    let folder = bundle.iter().map(|root| ("working folder".to_owned(), root));
    let inputs = inputs.iter().map(|(name, root)| (format!("input {name}"), root));
    for (what, root) in folder.chain(inputs).collect::<Vec<_>>() {
        if !content::is_complete(&records.objects, root).await? {
            return missing(&what);
        }
    }
    for table in sweep.commands.iter().chain(&sweep.picks) {
        if records.objects.size(&Key::table(&table.object)).await? != table.object.bytes {
            return missing("list of jobs");
        }
    }
    let (mut submission, warnings) = prepare(leader, caller, request, inherited).await?;
    let spec = Arc::make_mut(&mut submission.spec);
    sources::resolve(&leader.state, spec).await?;
    secrets::encrypt_env(&leader.state.job_secrets(), spec)?;
    submission.request_key = request_key;
    match leader.state.request(Request::Submit(submission)).await? {
        Reply::Submitted(batch) => Ok(submitted(batch, warnings)),
        other => Err(ApiError::internal(format!("a submit was answered with {other:?}")).into()),
    }
}

/// Refuses encrypted values, which a client could have taken from a backup of another user's job.
/// Only a rerun reuses them.
fn sanitize(mut request: SubmitRequest) -> Result<SubmitRequest> {
    validate::variable_names(&request)?;
    if let Some(folder) = &mut request.spec.checkpoint {
        *folder = JobSpec::checkpoint_folder(folder).map_err(ApiError::refused)?;
    }
    if request.spec.secrets.values().any(|secret| matches!(secret, Secret::Sealed(_))) {
        let problem = "only the coordinator seals a secret; give its value under `secrets`";
        return Err(ApiError::refused(problem));
    }
    Ok(request)
}

/// Reloads the engine's policy, validates the request, and encrypts the submitter's secrets.
/// Also returns warnings.
async fn prepare(
    leader: &Leader,
    caller: &Caller,
    request: SubmitRequest,
    inherited: Option<BatchSpec>,
) -> Result<(Submission, Vec<String>)> {
    validate::spec(&request.spec)?;
    validate::submission(&request)?;
    let SubmitRequest { request_key, spec: job, secrets: values, range, limits, profile } = request;
    let mut spec = match inherited {
        Some(inherited) => BatchSpec { job, ..inherited },
        None => BatchSpec { shares_cores: range.count() > 1, ..job.into() },
    };
    // A rerun of a user's jobs keeps that user, or they could run on the coordinator's host.
    spec.user = spec.user.or(caller.user.clone());
    spec.is_single_job = range.count() == 1;
    if spec.user.is_some() {
        spec.host_env.clear();
    }
    let profile = profile.filter(|_| caller.is_on_this_host);
    let mut settings = leader.settings.lock().await;
    settings.reload().await;
    if let Some(problem) = &settings.profile_error {
        return Err(ApiError::misconfigured(problem));
    }
    if let Some(mismatch) = profile.as_ref().and_then(|p| profile_mismatch(p, &settings.profile)) {
        return Err(ApiError::misconfigured(format!(
            "{mismatch}; run `stado coordinator stop` and then this command again, which starts \
             a coordinator with your environment (running jobs continue)"
        )));
    }
    let mut warnings = settings.warnings_for(&spec);
    drop(settings);
    let secrets = leader.state.job_secrets();
    warnings.extend(secrets::accept(&secrets, &mut spec, &values).await?);
    Ok((Submission { request_key, spec: Arc::new(spec), range, limits }, warnings))
}

fn profile_mismatch(expected: &ClientProfile, actual: &Profile) -> Option<String> {
    if expected.path != actual.path {
        let (actual, expected) = (actual.path.display(), expected.path.display());
        return Some(format!("the running coordinator uses the profile {actual}, not {expected}"));
    }
    let mut overrides = expected.overrides.iter();
    let (path, set) = overrides.find(|(path, it)| actual.values.get(*path) != it.value.as_ref())?;
    let variable = &set.variable;
    Some(format!("{variable} overrides {path}, and the running coordinator does not share that"))
}
