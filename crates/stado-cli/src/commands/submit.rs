use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::{Args, value_parser};
use stado_api::{ApiError, ClientProfile, ErrorCode, Override, SubmitRequest, Submitted, archive};
use stado_config::Profile;
use stado_coordinator::Session;
use stado_core::{GpuName, GpuNeed, Need, Size, parse_duration};
use stado_model::{IndexRange, JobSpec};

use crate::context::Context;
use crate::output;

/// What makes `python` mean the same in a job on this host as in the submitter's shell.
const SEARCH_PATHS: [&str; 5] =
    ["PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH"];

#[derive(Args)]
pub struct Command {
    /// The GPU model, and how many on one machine, such as a10 or h100:8
    #[arg(long, value_name = "NAME[:COUNT]", value_parser = gpu)]
    gpu: Option<(GpuName, u32)>,
    /// The memory of each GPU, such as 24 or 24GB
    #[arg(long, value_name = "SIZE")]
    vram: Option<Size>,
    /// Processor cores
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    cpus: u32,
    /// Main memory
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Free disk
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// Use this provider and no other
    #[arg(long)]
    provider: Option<String>,
    /// The container image, in place of the vendor's; this limits the job to container vendors
    #[arg(long)]
    image: Option<String>,
    /// Rent only preemptible machines
    #[arg(long)]
    spot: bool,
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
    /// Stop the job after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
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
            spec: JobSpec { secrets: stored, ..self.into_spec(context, profile)? },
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

    fn into_spec(self, context: &Context, profile: &Profile) -> Result<JobSpec> {
        let operator = context.operator()?;
        let provider = self.provider.map(|name| operator.job_provider(&name)).transpose()?;
        if profile.selection.active().next().is_none() {
            return Err(no_provider(profile).into());
        }
        let mut need = Need::default();
        need.gpu =
            (self.gpu.is_some() || self.vram.is_some_and(|vram| vram > Size::ZERO)).then(|| {
                let (name, count) = self.gpu.map_or((None, 1), |(name, count)| (Some(name), count));
                GpuNeed::new(name, self.vram.unwrap_or_default(), count)
            });
        (need.cpus, need.spot) = (self.cpus, self.spot);
        (need.memory, need.disk) = (self.memory.unwrap_or_default(), self.disk.unwrap_or_default());
        let search_paths = SEARCH_PATHS.iter().filter_map(|name| {
            Some(((*name).to_owned(), context.environment.get(name).ok()??.to_owned()))
        });
        Ok(JobSpec {
            need,
            provider: provider.map(str::to_owned),
            env: self.env.into_iter().collect(),
            host_env: search_paths.collect(),
            timeout: self.timeout,
            image: self.image,
            ..JobSpec::new(stado_model::Command::of(self.command))
        })
    }
}

pub async fn send(session: &Session, request: &SubmitRequest) -> Result<Submitted> {
    let submitted = session.write(async |api| api.submit(request).await).await?;
    submitted.warnings.iter().for_each(output::warn);
    Ok(submitted)
}

fn no_provider(profile: &Profile) -> ApiError {
    match profile.selection.enabled.first().map(|first| profile.selection.check(first)) {
        Some(Err(fence)) => fence.into(),
        _ => ApiError::misconfigured(
            "no provider is enabled; to run jobs on this host, run `stado config set providers \
             local` or set WC_PROVIDERS=local",
        ),
    }
}

fn client_profile(profile: &Profile) -> ClientProfile {
    let overrides = profile.overrides.iter().map(|(path, variable)| {
        let value = profile.values.get(path).cloned();
        (path.clone(), Override { variable: variable.clone(), value })
    });
    ClientProfile { path: profile.path.clone(), overrides: overrides.collect() }
}

fn gpu(text: &str) -> Result<(GpuName, u32), String> {
    let (name, count) = text.rsplit_once(':').unwrap_or((text, "1"));
    let count = count.trim().parse().ok().filter(|count| *count > 0);
    let count = count.ok_or("the count must be a whole number from 1, as in h100:8")?;
    Ok((name.parse().map_err(|error| format!("{error}"))?, count))
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = (text.split_once('=').filter(|(name, _)| !name.is_empty()))
        .ok_or("write NAME=VALUE, as in --env SEED=1")?;
    Ok((name.to_owned(), value.to_owned()))
}
