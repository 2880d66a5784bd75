use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use stado_api::{ApiError, ErrorCode, SubmitRequest, Submitted, archive};
use stado_coordinator::Session;
use stado_model::{IndexRange, JobSpec};

use super::need::{NeedFlags, client_profile};
use crate::context::Context;
use crate::output;

/// What makes `python` mean the same in a job on this host as in the submitter's shell.
const SEARCH_PATHS: [&str; 5] =
    ["PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH"];

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    need: NeedFlags,
    /// The folder to copy and run in, less what .gitignore and .stadoignore name
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// Run in an empty folder
    #[arg(long, conflicts_with = "workdir")]
    no_workdir: bool,
    /// Set a variable; repeat for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Set a variable to a secret that is masked in the log: this shell's NAME, or a stored field
    #[arg(long, value_name = "NAME[=ROLE#FIELD]")]
    secret: Vec<String>,
    /// One job for each index, which it reads from $STADO_INDEX
    #[arg(long, value_name = "FIRST-LAST")]
    array: Option<IndexRange>,
    /// One argument is a shell line; several are a program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let request = self.prepare(context, &session, None).await?;
        let submitted = send(&session, &request).await?;
        output::note(format!(
            "Queued {}. Follow with `stado logs {} --follow`.",
            output::counted(submitted.jobs as usize, "job"),
            submitted.batch
        ));
        context.output.report(&submitted, || submitted.batch.to_string())
    }

    /// Checks the job and sends its working folder, less `outputs`. Nothing is queued yet.
    pub async fn prepare(
        self,
        context: &Context,
        session: &Session,
        outputs: Option<&Path>,
    ) -> Result<SubmitRequest> {
        let (profile, home) = (context.profile()?, context.home()?);
        let workdir = (!self.no_workdir).then(|| self.workdir.clone());
        if let Some(missing) = workdir.as_ref().filter(|workdir| !workdir.is_dir()) {
            let problem = format!("--workdir: {} is not a folder", missing.display());
            return Err(ApiError::new(ErrorCode::Refused, problem).into());
        }
        let (stored, own) = super::secret::read(&self.secret)?;
        let mut request = SubmitRequest {
            request_key: Session::request_key()?,
            range: self.array.unwrap_or_default(),
            steering: Default::default(),
            spec: JobSpec { secrets: stored, ..self.into_spec(context)? },
            secrets: own,
            profile: Some(client_profile(profile)),
        };
        let Some(workdir) = workdir else { return Ok(request) };

        session.write(async |api| api.check(&request).await).await?;
        let draft = tempfile::NamedTempFile::new()
            .context("cannot pack the working folder in the folder that TMPDIR names")?;
        let ours = [home.root(), &profile.storage].into_iter().chain(outputs);
        let excluded: Vec<_> = ours.map(Path::to_owned).collect();
        let packed = archive::pack_workdir(&workdir, &excluded, draft.path())
            .map_err(|error| ApiError::new(ErrorCode::Refused, error))?;
        for file in &packed.left_out {
            let file = file.display();
            output::note(format!(
                "Left out {file}, which may hold secrets; pass values with --secret."
            ));
        }
        session.write(async |api| api.put_bundle(&packed.bundle, draft.path()).await).await?;
        request.spec.bundle = Some(packed.bundle);
        Ok(request)
    }

    fn into_spec(self, context: &Context) -> Result<JobSpec> {
        let search_paths = SEARCH_PATHS.iter().filter_map(|name| {
            Some(((*name).to_owned(), context.environment.get(name).ok()??.to_owned()))
        });
        Ok(JobSpec {
            env: self.env.into_iter().collect(),
            host_env: search_paths.collect(),
            ..self.need.into_spec(context, stado_model::Command::of(self.command))?
        })
    }
}

pub async fn send(session: &Session, request: &SubmitRequest) -> Result<Submitted> {
    let submitted = session.write(async |api| api.submit(request).await).await?;
    submitted.warnings.iter().for_each(output::warn);
    Ok(submitted)
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = (text.split_once('=').filter(|(name, _)| !name.is_empty()))
        .ok_or("write NAME=VALUE, as in --env SEED=1")?;
    Ok((name.to_owned(), value.to_owned()))
}
