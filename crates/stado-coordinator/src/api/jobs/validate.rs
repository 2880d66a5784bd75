//! Validates a job's spec, sweep and limits, whichever client sent them.

use std::collections::BTreeSet;
use std::time::Duration;

use stado_content::{Discard, check_input_name};
use stado_core::Money;
use stado_engine::Reference;
use stado_model::{
    Axis, BatchLimits, BatchState, Command, IndexRange, JobSpec, MountError, ReferenceKind, Update,
    check_mount_paths,
};
use stado_protocol::link::AGENT_VARIABLES;
use stado_protocol::{ApiError, MAX_DURATION, SubmitRequest};

use crate::Result;

/// The key is indexed, and PostgreSQL refuses to index long text.
const MAX_REQUEST_KEY_BYTES: usize = 128;
const MAX_SECRETS: usize = 256;
const MAX_PREREQUISITES: usize = 256;
const MAX_QUEUE_TIMEOUT: Duration = Duration::from_hours(24 * 365);

fn is_within(duration: Option<Duration>, max: Duration) -> bool {
    duration.is_none_or(|duration| !duration.is_zero() && duration <= max)
}

fn is_text(text: &str) -> bool {
    !text.trim().is_empty() && !text.contains('\0')
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}

pub(super) fn request_key(key: &str) -> Result<()> {
    let is_visible = key.bytes().all(|byte| byte.is_ascii_graphic());
    if is_visible && (1..=MAX_REQUEST_KEY_BYTES).contains(&key.len()) {
        return Ok(());
    }
    Err(ApiError::refused(format!(
        "request_key must be 1 to {MAX_REQUEST_KEY_BYTES} visible ASCII characters"
    )))
}

pub(super) fn submission(request: &SubmitRequest) -> Result<()> {
    let SubmitRequest { spec, range, request_key: key, .. } = request;
    limits(request.limits)?;
    let picked = spec.sweep.picks.as_ref().and_then(|picks| IndexRange::new(1, picks.rows));
    let all = picked.or(spec.sweep.combinations().map_err(ApiError::refused)?);
    request_key(key)?;
    let problem: &str = if spec.secrets.len() + request.secrets.0.len() > MAX_SECRETS {
        &format!("a job may have {MAX_SECRETS} secrets at most")
    } else if all.is_some_and(|all| range.first() < all.first() || range.last() > all.last()) {
        "the jobs asked for are not those of the sweep"
    } else if !is_within(spec.queue_timeout, MAX_QUEUE_TIMEOUT) {
        "--queue-timeout must be more than zero and at most 365d"
    } else if spec.stall_timeout.is_some_and(|it| it.as_secs() == 0) {
        "--stall-timeout must be at least 1s"
    } else if !is_within(spec.keep_on_failure, JobSpec::MAX_KEEP_ON_FAILURE) {
        "--keep-on-failure must be more than zero and at most 24h"
    } else if spec.retries > JobSpec::MAX_RETRIES {
        &format!("--retries may be {} at most", JobSpec::MAX_RETRIES)
    } else if !spec.setup.as_deref().is_none_or(is_text) {
        "--setup is empty or contains a NUL character; give it a command"
    } else {
        return Ok(());
    };
    Err(ApiError::refused(problem))
}

pub(super) fn update(update: Update) -> Result<()> {
    let mut state = BatchState::default();
    state.apply(update);
    limits(state.limits)
}

fn limits(BatchLimits { budget, priority, parallel, max_failures }: BatchLimits) -> Result<()> {
    let is_count = |n: Option<u32>| n.is_none_or(|n| (1..=IndexRange::MAX_JOBS).contains(&n));
    let max = BatchLimits::MAX_PRIORITY;
    let problem = if budget == Some(Money::ZERO) {
        "--budget must be more than $0; `stado cancel` stops a batch for good"
    } else if !(-max..=max).contains(&priority) {
        &format!("--priority must be from -{max} to {max}")
    } else if !is_count(parallel) || !is_count(max_failures) {
        "--parallel and --max-failures must be from 1 to 1,000,000"
    } else {
        return Ok(());
    };
    Err(ApiError::refused(problem))
}

/// Refuses variables whose names clash. A rerun is not checked, since its names were accepted once.
pub(super) fn variable_names(request: &SubmitRequest) -> Result<()> {
    let SubmitRequest { spec, secrets, .. } = request;
    if let Some(name) = AGENT_VARIABLES.iter().find(|name| spec.env.contains_key(**name)) {
        return Err(ApiError::refused(format!(
            "Stado sets {name} for each job, so --env cannot; leave it out, or set it in the \
             command itself"
        )));
    }
    for name in spec.secrets.keys().chain(secrets.0.keys()) {
        let problem = if !is_variable_name(name) {
            "a secret's name is empty or contains `=`"
        } else if AGENT_VARIABLES.contains(&name.as_str()) {
            &format!("Stado sets {name} for each job, so --secret cannot")
        } else if spec.env.contains_key(name) {
            &format!("{name} is given with --env and --secret; keep one")
        } else {
            continue;
        };
        return Err(ApiError::refused(problem));
    }
    grid(request)
}

fn grid(SubmitRequest { spec, secrets, .. }: &SubmitRequest) -> Result<()> {
    let mut seen = BTreeSet::new();
    let mut longest_row = 0;
    for Axis { name, values } in &spec.sweep.grid {
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // Each job's status repeats its values, so their total size is limited.
        longest_row += name.len() + values.iter().map(String::len).max().unwrap_or(0);
        let problem = if !is_name {
            "cannot name a variable; use letters, digits and _, as in batch_size"
        } else if name.starts_with("STADO_") || AGENT_VARIABLES.contains(&name.as_str()) {
            "is kept for the variables that Stado sets; choose another name"
        } else if !seen.insert(name) {
            "is given twice; list all of its values at once"
        } else if spec.env.contains_key(name) {
            "is also given with --env; keep one"
        } else if spec.secrets.contains_key(name) || secrets.0.contains_key(name) {
            "is also given with --secret; keep one"
        } else if longest_row >= Command::MAX_BYTES || values.iter().any(|it| it.contains('\0')) {
            "has a value that contains a NUL character, or makes one job's longer than 128 KB in all"
        } else {
            continue;
        };
        return Err(ApiError::refused(format!("--grid: `{name}` {problem}")));
    }
    Ok(())
}

/// Checks the inputs, the mounts and the prerequisites, with those that `references` will add.
/// The mounts' paths must be normalised.
pub(super) fn data(spec: &JobSpec, references: &[Reference]) -> Result<()> {
    let mut names = Vec::from_iter(spec.inputs.keys().chain(spec.input_sources.keys()));
    let mut paths = Vec::from_iter(spec.mounts.iter().map(|mount| mount.path.as_str()));
    for reference in references {
        match &reference.kind {
            ReferenceKind::Input(name) => names.push(name),
            ReferenceKind::Mount(path) => paths.push(path),
            ReferenceKind::After | ReferenceKind::AfterAny => {}
        }
    }
    names.iter().try_for_each(|name| check_input_name(name)).map_err(ApiError::refused)?;
    check_mount_paths(&paths, spec.checkpoint.as_deref()).map_err(mount_refusal)?;
    let mut seen = BTreeSet::new();
    let problem = if let Some(name) = names.iter().find(|name| !seen.insert(**name)) {
        format!("--input {name}: the name is given twice; keep one")
    } else if let Some(url) = spec.output_to.as_ref().filter(|url| !url.is_bucket()) {
        format!("--output-to: {url} is not in a bucket; write s3://, gs:// or az:// and a folder")
    } else if spec.prerequisites().len() + references.len() > MAX_PREREQUISITES {
        format!("a batch may wait for {MAX_PREREQUISITES} batches and jobs at most")
    } else {
        return Ok(());
    };
    Err(ApiError::refused(problem))
}

pub(super) fn mount_refusal(error: MountError) -> ApiError {
    ApiError::refused(format!("--mount: {error}"))
}

pub(super) fn spec(spec: &JobSpec) -> Result<()> {
    let words = match &spec.command {
        Command::Shell(line) => std::slice::from_ref(line),
        Command::Argv(words) => words,
    };
    Discard::new(&spec.discard).map_err(ApiError::refused)?;
    let variables = || spec.env.iter().chain(&spec.host_env);
    let is_image = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic());
    let problem = if words.first().is_none_or(|first| first.trim().is_empty()) {
        "the command is empty; give one after --"
    } else if words.iter().chain(variables().map(|(_, value)| value)).any(|it| it.contains('\0')) {
        "the command or a variable contains a NUL character"
    } else if !variables().all(|(name, _)| is_variable_name(name)) {
        "a variable's name is empty or contains `=`"
    } else if !spec.image.as_deref().is_none_or(is_image) {
        "--image must name a container image, such as pytorch/pytorch:latest"
    } else if !spec.shell.as_deref().is_none_or(is_text) {
        "--shell is empty or contains a NUL character; name a program, as in --shell zsh"
    } else if spec.need.cpus == 0 || spec.need.gpu.as_ref().is_some_and(|gpu| gpu.count == 0) {
        "a job needs at least one CPU, and one GPU if it names any"
    } else if !is_within(spec.timeout, MAX_DURATION) {
        "the timeout must be more than zero and at most ten years"
    } else {
        return Ok(());
    };
    Err(ApiError::refused(problem))
}
