//! What is refused in a spec, a sweep, a limit or a listing, whichever client sent them.

use std::collections::BTreeSet;
use std::time::Duration;

use stado_content::table::MAX_COMMAND_BYTES;
use stado_content::{Discard, check_input_name};
use stado_core::Money;
use stado_model::{Axis, BatchLimits, BatchState, Command, IndexRange, JobSpec, Update};
use stado_protocol::link::AGENT_VARIABLES;
use stado_protocol::{MAX_DURATION, SubmitRequest};

/// It is indexed, and PostgreSQL refuses to index long text.
const LONGEST_REQUEST_KEY: usize = 128;
const MOST_SECRETS: usize = 256;
const LONGEST_QUEUE_TIMEOUT: Duration = Duration::from_hours(24 * 365);

pub(super) fn submission(request: &SubmitRequest) -> Result<(), String> {
    let SubmitRequest { spec, range, .. } = request;
    steering(request.steering)?;
    let picked = spec.sweep.picks.as_ref().and_then(|picks| IndexRange::new(1, picks.rows));
    let holds = |all: IndexRange| all.first() <= range.first() && range.last() <= all.last();
    let key = &request.request_key;
    if !(1..=LONGEST_REQUEST_KEY).contains(&key.len()) || !key.bytes().all(|b| b.is_ascii_graphic())
    {
        Err(format!("request_key must be 1 to {LONGEST_REQUEST_KEY} visible ASCII characters"))
    } else if spec.secrets.len() + request.secrets.0.len() > MOST_SECRETS {
        Err(format!("a job may have {MOST_SECRETS} secrets at most"))
    } else if spec.row.is_some() || !picked.or(spec.sweep.combinations()?).is_none_or(holds) {
        Err("the jobs asked for are not those of the sweep".to_owned())
    } else if spec.queue_timeout.is_some_and(|it| it.is_zero() || it > LONGEST_QUEUE_TIMEOUT) {
        Err("--queue-timeout must be more than zero and at most 365d".to_owned())
    } else if spec.stall_timeout.is_some_and(|it| it.as_secs() == 0) {
        Err("--stall-timeout must be at least 1s".to_owned())
    } else if spec
        .keep_on_failure
        .is_some_and(|it| it.is_zero() || it > JobSpec::MAX_KEEP_ON_FAILURE)
    {
        Err("--keep-on-failure must be more than zero and at most 24h".to_owned())
    } else if spec.retries > JobSpec::MAX_RETRIES {
        Err(format!("--retries may be {} at most", JobSpec::MAX_RETRIES))
    } else if spec.setup.as_ref().is_some_and(|line| line.trim().is_empty() || line.contains('\0'))
    {
        Err("--setup is empty or holds a NUL character; give it a command".to_owned())
    } else {
        Ok(())
    }
}

pub(super) fn update(update: Update) -> Result<(), String> {
    let mut course = BatchState::default();
    course.apply(update);
    steering(course.steering)
}

fn steering(
    BatchLimits { budget, priority, parallel, max_failures }: BatchLimits,
) -> Result<(), String> {
    let is_count = |n: Option<u32>| n.is_none_or(|n| (1..=IndexRange::MAX_JOBS).contains(&n));
    let most = BatchLimits::MAX_PRIORITY;
    if budget == Some(Money::ZERO) {
        Err("--budget must be more than $0; `stado cancel` stops a batch for good".to_owned())
    } else if !(-most..=most).contains(&priority) {
        Err(format!("--priority must be from -{most} to {most}"))
    } else if !is_count(parallel) || !is_count(max_failures) {
        Err("--parallel and --max-failures must be from 1 to 1,000,000".to_owned())
    } else {
        Ok(())
    }
}

/// Refuses variables that clash. A rerun is not checked, since its names were accepted once.
pub(super) fn variable_names(request: &SubmitRequest) -> Result<(), String> {
    let SubmitRequest { spec, secrets, .. } = request;
    if let Some(name) = AGENT_VARIABLES.iter().find(|name| spec.env.contains_key(**name)) {
        return Err(format!(
            "Stado sets {name} for each job, so --env cannot; leave it out, or set it in the \
             command itself"
        ));
    }
    for name in spec.secrets.keys().chain(secrets.0.keys()) {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err("a secret's name is empty or holds `=`".to_owned());
        } else if AGENT_VARIABLES.contains(&name.as_str()) {
            return Err(format!("Stado sets {name} for each job, so --secret cannot"));
        } else if spec.env.contains_key(name) {
            return Err(format!("{name} is given with --env and --secret; keep one"));
        }
    }
    grid(request)
}

fn grid(SubmitRequest { spec, secrets, .. }: &SubmitRequest) -> Result<(), String> {
    let (mut seen, mut widest_row) = (BTreeSet::new(), 0);
    for Axis { name, values } in &spec.sweep.grid {
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // Each job's status repeats its values.
        widest_row += name.len() + values.iter().map(String::len).max().unwrap_or(0);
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
        } else if widest_row >= MAX_COMMAND_BYTES || values.iter().any(|value| value.contains('\0'))
        {
            "has a value that holds a NUL character, or makes one job's longer than 128 KB in all"
        } else {
            continue;
        };
        return Err(format!("--grid: `{name}` {problem}"));
    }
    Ok(())
}

pub(super) fn spec(spec: &JobSpec) -> Result<(), String> {
    let words = match &spec.command {
        Command::Shell(line) => std::slice::from_ref(line),
        Command::Argv(words) => words,
    };
    Discard::new(&spec.discard).map_err(|error| error.to_string())?;
    spec.inputs.keys().try_for_each(|name| check_input_name(name)).map_err(|it| it.to_string())?;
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
    } else if spec.shell.as_ref().is_some_and(|it| it.trim().is_empty() || it.contains('\0')) {
        "--shell is empty or holds a NUL character; name a program, as in --shell zsh"
    } else if spec.need.cpus == 0 || spec.need.gpu.as_ref().is_some_and(|gpu| gpu.count == 0) {
        "a job needs at least one CPU, and one GPU if it names any"
    } else if spec.timeout.is_some_and(|t| t.is_zero() || t > MAX_DURATION) {
        "the timeout must be more than zero and at most ten years"
    } else {
        return Ok(());
    };
    Err(problem.to_owned())
}
