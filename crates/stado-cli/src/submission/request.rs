//! Builds the request for a job's options, and uploads the files that it names.

use std::path::Path;

use anyhow::Result;
use stado_client::Session;
use stado_content::{DEFAULT_MAX_WORKDIR, Discard};
use stado_model::{Command, JobSpec};
use stado_options::JobOptions;
use stado_protocol::{SubmitRequest, random_key};

use super::data::{Data, own_folders};
use super::sweep::{self, Jobs};
use super::{checkpoint, env, resources, secret};
use crate::context::Context;
use crate::failure::refused;

/// The variables that make `python` mean the same in a local job as in the submitter's shell.
const SEARCH_PATHS: [&str; 5] =
    ["PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH"];
/// An upper bound on what naming the working folder or an input adds to a request.
const BUNDLE_JSON_BYTES: usize = 256;
/// An upper bound on the paths that say where the working folder came from.
const SOURCE_JSON_BYTES: usize = 4096;

/// Checks the job, and uploads its working folder and inputs without `outputs`. Nothing is queued.
pub async fn prepare(
    options: JobOptions,
    context: &Context,
    session: &Session,
    outputs: Option<&Path>,
) -> Result<SubmitRequest> {
    let profile = context.client_profile()?;
    let workdir = (!options.no_workdir).then(|| options.workdir.unwrap_or_else(|| ".".into()));
    let data = Data {
        workdir: workdir.clone().zip(options.max_workdir.or(Some(DEFAULT_MAX_WORKDIR))),
        inputs: options.input,
        env_files: options.env_file,
    };
    data.check()?;
    Discard::new(&options.discard).map_err(refused)?;
    if options.shell.as_ref().is_some_and(|shell| shell.trim().is_empty()) {
        return Err(refused("--shell is empty; name a program, as in --shell zsh"));
    }
    let checkpoint = options.checkpoint.map(|typed| checkpoint::folder(&typed, workdir.as_deref()));
    let checkpoint = checkpoint.transpose()?;
    let (stored_secrets, own_secrets) = secret::read(&options.secret)?;
    let Jobs { sweep, range, commands } = sweep::jobs(&options.sweep)?;
    let (commands, first_command) = commands.unzip();
    let env = env::read(context, &options.env, &data.env_files, |name| {
        let is_in_grid = sweep.grid.iter().any(|axis| axis.name == name);
        is_in_grid || stored_secrets.contains_key(name) || own_secrets.0.contains_key(name)
    })?;
    let search_paths = SEARCH_PATHS.iter().filter_map(|name| {
        Some(((*name).to_owned(), context.environment.get(name).ok()??.to_owned()))
    });
    // The first command of a batch file stands for all of them where the batch is listed.
    let command = Command::of(first_command.map_or(options.command, |line| vec![line]));
    let spec = JobSpec {
        env,
        host_env: search_paths.collect(),
        secrets: stored_secrets,
        checkpoint,
        sweep,
        setup: options.setup,
        shell: options.shell,
        discard: options.discard,
        queue_timeout: options.queue_timeout,
        stall_timeout: options.stall_timeout,
        keep_on_failure: options.keep_on_failure,
        retries: options.sweep.retries.unwrap_or(0),
        ..resources::to_spec(options.resources, context, command)?
    };
    let mut request = SubmitRequest {
        request_key: random_key()?,
        spec,
        secrets: own_secrets,
        range,
        steering: options.sweep.limits(),
        profile,
    };
    let added_later = SOURCE_JSON_BYTES + BUNDLE_JSON_BYTES * (1 + data.inputs.len());
    if serde_json::to_vec(&request)?.len() + added_later > SubmitRequest::MAX_BYTES {
        return Err(refused(
            "the command, variables and grid come to more than 1 MB; put long values in files \
             of the working folder, or long lists in a --batch file",
        ));
    }
    if options.dry_run {
        request.spec.need.data = data.estimate_disk(own_folders(context)).await?;
    }
    if options.dry_run || (data.is_empty() && commands.is_none()) {
        return Ok(request);
    }

    session.write(async |api| api.check(&request).await).await?;
    let mut excluded = own_folders(context);
    excluded.extend(outputs.map(Path::to_owned));
    data.send(session, excluded, &mut request.spec).await?;
    if let Some(commands) = commands {
        session.write(async |api| api.put_table(&commands).await).await?;
    }
    Ok(request)
}
