use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use stado_client::Session;
use stado_content::{DEFAULT_MAX_WORKDIR, Discard, MAX_WORKDIR};
use stado_core::Size;
use stado_model::JobSpec;
use stado_protocol::{SubmitRequest, Submitted};

use crate::context::Context;
use crate::failure::refused;
use crate::jobs::unattended;
use crate::output;
use crate::submission::data::{Data, Input, own_folders};
use crate::submission::need::NeedFlags;
use crate::submission::sweep::{Jobs, SweepFlags};
use crate::submission::{checkpoint, dry_run, env, secret};

/// What makes `python` mean the same in a job on this host as in the submitter's shell.
const SEARCH_PATHS: [&str; 5] =
    ["PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "LD_LIBRARY_PATH"];
/// More than naming the working folder or an input adds to a request.
const ROOM_FOR_BUNDLE: usize = 256;
/// For the paths that say where the working folder came from.
const ROOM_FOR_SOURCE: usize = 4096;

#[derive(Args)]
pub struct Command {
    /// Take options from this TOML file, under the flags' names; flags given here win
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    need: NeedFlags,
    /// The folder to copy and run in, less what .stadoignore names and git ignores
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// Run in an empty folder
    #[arg(long, conflicts_with = "workdir")]
    no_workdir: bool,
    /// The most that the working folder may hold, in place of 1 GB
    #[arg(long, value_name = "SIZE", value_parser = workdir_limit)]
    max_workdir: Option<Size>,
    /// A file or folder of any size, which the job reads as $STADO_INPUT_DIR/NAME; repeat for more
    #[arg(long, value_name = "NAME=PATH", value_parser = Input::parse)]
    input: Vec<Input>,
    /// A shell line to run once on each machine, in the working folder, before the first job
    #[arg(long, value_name = "LINE")]
    setup: Option<String>,
    /// The program that runs shell lines, in place of bash
    #[arg(long, value_name = "PROGRAM")]
    shell: Option<String>,
    /// A folder of the working folder to save as the job runs, and to restore for its next attempt
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<String>,
    /// Do not return the files that match this .gitignore pattern; repeat for more
    #[arg(long, value_name = "PATTERN")]
    discard: Vec<String>,
    /// Set a variable, to this shell's value if none is given; repeat for more
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Set the variables of this .env file; repeat for more
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Set a variable to a secret that is masked in the log: this shell's NAME, or a stored field
    #[arg(long, value_name = "NAME[=ROLE#FIELD]")]
    secret: Vec<String>,
    /// Cancel the queued jobs once none has been running for this long; `run` and `wait` then exit 69
    #[arg(long, value_name = "DURATION", value_parser = stado_core::parse_duration)]
    queue_timeout: Option<std::time::Duration>,
    /// Stop a job that has printed nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = stado_core::parse_duration)]
    stall_timeout: Option<std::time::Duration>,
    /// Keep a failed job's folders and machine for `stado ssh` this long, up to 24h; it is billed
    #[arg(long, value_name = "DURATION", value_parser = stado_core::parse_duration)]
    keep_on_failure: Option<std::time::Duration>,
    #[command(flatten)]
    sweep: SweepFlags,
    /// Show what would be rented, at what price and why; nothing is sent, queued or rented
    #[arg(long)]
    pub dry_run: bool,
    /// One argument is a shell line; several are a program and its arguments
    #[arg(last = true, required_unless_present_any = ["file", "batch"], value_name = "COMMAND")]
    command: Vec<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let dry_run = self.dry_run;
        let request = self.prepare(context, &session, None).await?;
        if dry_run {
            return dry_run::report(context, &session, &request).await;
        }
        let submitted = send(&session, &request).await?;
        report(context, &submitted)?;
        unattended::warn_of_sleep(context, &session, submitted.batch).await;
        Ok(())
    }

    /// Checks the job and sends its working folder and inputs, less `outputs`. Nothing is queued yet.
    pub async fn prepare(
        self,
        context: &Context,
        session: &Session,
        outputs: Option<&Path>,
    ) -> Result<SubmitRequest> {
        let profile = context.client_profile()?;
        let limit = self.max_workdir.unwrap_or(DEFAULT_MAX_WORKDIR);
        let workdir = (!self.no_workdir).then(|| (self.workdir.clone(), limit));
        let data = Data { workdir, inputs: self.input.clone(), env_files: self.env_file.clone() };
        data.check()?;
        let room = ROOM_FOR_SOURCE + ROOM_FOR_BUNDLE * (1 + data.inputs.len());
        Discard::new(&self.discard).map_err(refused)?;
        if self.shell.as_ref().is_some_and(|shell| shell.trim().is_empty()) {
            return Err(refused("--shell is empty; name a program, as in --shell zsh"));
        }
        let folder = (!self.no_workdir).then_some(self.workdir.as_path());
        let checkpoint = self.checkpoint.as_ref().map(|typed| checkpoint::folder(typed, folder));
        let checkpoint = checkpoint.transpose()?;
        let (stored, own) = secret::read(&self.secret)?;
        let Jobs { sweep, range, commands } = self.sweep.jobs()?;
        let (commands, first_command) = commands.unzip();
        let env = env::read(context, &self.env, &self.env_file, |name| {
            let is_in_grid = sweep.grid.iter().any(|axis| axis.name == name);
            is_in_grid || stored.contains_key(name) || own.0.contains_key(name)
        })?;
        let dry_run = self.dry_run;
        let mut request = SubmitRequest {
            request_key: stado_protocol::random_key()?,
            range,
            steering: self.sweep.steering(),
            spec: JobSpec {
                env,
                checkpoint,
                secrets: stored,
                sweep,
                ..self.into_spec(context, first_command)?
            },
            secrets: own,
            profile,
        };
        if serde_json::to_vec(&request)?.len() + room > SubmitRequest::MAX_BYTES {
            return Err(refused(
                "the command, variables and grid come to more than 1 MB; put long values in files \
                 of the working folder, or long lists in a --batch file",
            ));
        }
        if dry_run {
            request.spec.need.data = data.estimate_disk(own_folders(context)).await?;
        }
        if dry_run || (data.is_empty() && commands.is_none()) {
            return Ok(request);
        }

        session.write(async |api| api.check(&request).await).await?;
        let mut ours = own_folders(context);
        ours.extend(outputs.map(Path::to_owned));
        data.send(session, ours, &mut request.spec).await?;
        if let Some(commands) = commands {
            session.write(async |api| api.put_table(&commands).await).await?;
        }
        Ok(request)
    }

    /// A batch file's `first_command` stands for them all where a batch is listed.
    fn into_spec(self, context: &Context, first_command: Option<String>) -> Result<JobSpec> {
        let search_paths = SEARCH_PATHS.iter().filter_map(|name| {
            Some(((*name).to_owned(), context.environment.get(name).ok()??.to_owned()))
        });
        let words = first_command.map_or(self.command, |line| vec![line]);
        Ok(JobSpec {
            host_env: search_paths.collect(),
            setup: self.setup,
            shell: self.shell,
            discard: self.discard,
            queue_timeout: self.queue_timeout,
            stall_timeout: self.stall_timeout,
            keep_on_failure: self.keep_on_failure,
            retries: self.sweep.retries,
            ..self.need.into_spec(context, stado_model::Command::of(words))?
        })
    }
}

pub fn report(context: &Context, submitted: &Submitted) -> Result<()> {
    let Submitted { batch, jobs, .. } = *submitted;
    let follow = if jobs > 1 { format!("wait {batch}") } else { format!("logs {batch} --follow") };
    let jobs = output::counted(jobs as usize, "job");
    output::note(format!("Queued {jobs}. Follow with `stado {follow}`."));
    context.output.report(submitted, || batch.to_string())
}

pub async fn send(session: &Session, request: &SubmitRequest) -> Result<Submitted> {
    let submitted = session.write(async |api| api.submit(request).await).await?;
    submitted.warnings.iter().for_each(output::warn);
    Ok(submitted)
}

fn workdir_limit(text: &str) -> Result<Size, String> {
    let size = text.parse::<Size>().map_err(|error| error.to_string())?;
    let is_allowed = size > Size::ZERO && size <= MAX_WORKDIR;
    is_allowed.then_some(size).ok_or_else(|| format!("it must be from 1 MB to {MAX_WORKDIR}"))
}
