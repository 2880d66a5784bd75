//! Finds the machine of a job and logs in to it, for `stado ssh`.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use stado_core::gpu_cloud::Reach;
use stado_engine::{secrets, startup};
use stado_model::{Attempt, AttemptId, Batch, HostRecord, MachineRecord, Target, WorkerId};
use stado_protocol::exec::ExecInfo;
use stado_protocol::link::EXEC_SCRIPT;
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Store;
use stado_tunnel::{Connection, Key, Login, Trust};

use crate::fleet::login::ssh_error;
use crate::{Operator, Result, shell_quote};

/// Where a shell runs.
pub struct ExecTarget {
    pub name: String,
    /// The one token holder who may log in. None if only the owner may.
    pub user: Option<String>,
    worker: WorkerId,
    location: Location,
    /// The attempt whose folder and variables the shell gets. None for a plain login.
    attempt: Option<Attempt>,
    /// The agent's folder, already quoted for `sh`.
    agent_folder: String,
    /// The names of the job's secrets.
    secrets: Vec<String>,
}

enum Location {
    ThisHost,
    Host(Box<HostRecord>),
    Machine(Box<MachineRecord>),
}

/// A login to a machine or host whose key has been checked.
pub struct SshLogin {
    pub connection: Connection,
    /// Keeps the vendor's gateway open, where there is one.
    _reach: Option<Reach>,
}

/// The logins that are in use, so that forwarded ports can share the connection of a shell.
#[derive(Clone, Default)]
pub struct Logins(Arc<Mutex<Vec<OpenLogin>>>);

type OpenLogin = (WorkerId, Weak<SshLogin>);

impl Logins {
    pub async fn open(&self, operator: &Operator, target: &ExecTarget) -> Result<Arc<SshLogin>> {
        let login = Arc::new(match &target.location {
            Location::ThisHost => return Err(ApiError::refused("this host needs no login")),
            Location::Host(host) => {
                let connection = operator.log_in(&host.name, &host.address).await?;
                SshLogin { connection, _reach: None }
            }
            Location::Machine(record) => operator.log_in_to_machine(record).await?,
        });
        let mut open = self.0.lock();
        open.retain(|(_, login)| login.strong_count() > 0);
        open.push((target.worker, Arc::downgrade(&login)));
        Ok(login)
    }

    pub async fn share(&self, operator: &Operator, target: &ExecTarget) -> Result<Arc<SshLogin>> {
        let to_target =
            |(worker, login): &OpenLogin| login.upgrade().filter(|_| *worker == target.worker);
        let shared = self.0.lock().iter().rev().find_map(to_target);
        match shared {
            Some(login) => Ok(login),
            None => self.open(operator, target).await,
        }
    }
}

impl Operator {
    /// `id` is a job, a batch of one job, or the name of a machine or registered host.
    pub async fn exec_target(&self, id: &str) -> Result<ExecTarget> {
        let store = self.store().await?;
        let mut hosts = store.hosts().await.map_err(ApiError::internal)?;
        hosts.retain(|host| !host.removed);
        let mut machines = store.open_machines().await.map_err(ApiError::internal)?;
        machines.retain(MachineRecord::is_in_service);
        let named_host = hosts.iter().find(|host| host.name == id);
        let named_machine = machines.iter().find(|it| it.name == id || it.vendor_id() == Some(id));
        let (worker, attempt, batch) = match (named_host, named_machine) {
            (Some(host), _) => (WorkerId::Host(host.id), None, None),
            (_, Some(machine)) => (WorkerId::Machine(machine.id), None, None),
            _ => {
                let (attempt, batch) = latest_attempt(&store, id).await?;
                (attempt.worker, Some(attempt), Some(batch))
            }
        };
        let gone =
            || ApiError::refused(format!("the machine of {id} has been released or removed"));
        let (name, user, agent_folder, location) = match worker {
            WorkerId::ThisHost => {
                let folder = shell_quote(&self.home.agent().to_string_lossy());
                ("this host".to_owned(), None, folder, Location::ThisHost)
            }
            WorkerId::Host(id) => {
                let host = hosts.into_iter().find(|host| host.id == id).ok_or_else(gone)?;
                let submitter = batch.as_ref().and_then(|batch| batch.spec.user.clone());
                let user = submitter.filter(|_| !host.owner_only);
                let folder = format!("\"$HOME\"/{}", self.agent_folder_on(&host).await?);
                (host.name.clone(), user, folder, Location::Host(host.into()))
            }
            WorkerId::Machine(id) => {
                let record = machines.into_iter().find(|it| it.id == id).ok_or_else(gone)?;
                let user = record.user().map(str::to_owned);
                let folder = startup::MACHINE_FOLDER.to_owned();
                (record.name.clone(), user, folder, Location::Machine(record.into()))
            }
        };
        let secrets = batch.iter().flat_map(|batch| batch.spec.secrets.keys()).cloned().collect();
        Ok(ExecTarget { name, user, worker, location, attempt, agent_folder, secrets })
    }

    /// The error for a shell that ended because its machine was released. None if it was not.
    pub async fn release_error(&self, target: &ExecTarget) -> Option<ApiError> {
        let record = self.store().await.ok()?.machine(target.worker.machine()?).await.ok()??;
        let reason = record.release_reason.as_ref().filter(|_| !record.is_in_service())?;
        Some(ApiError::refused(format!("{} was released: {reason}", target.name)))
    }

    async fn log_in_to_machine(&self, record: &MachineRecord) -> Result<SshLogin> {
        let adapter = self.adapter(&record.provider)?;
        let name = &record.name;
        let host_keys: Vec<_> = record.host_keys.iter().flat_map(|key| key.parse()).collect();
        let Some(machine) = record.reachable().filter(|_| !host_keys.is_empty()) else {
            let problem = format!(
                "the address and host key of {name} are not known yet; try again once it has booted"
            );
            return Err(ApiError::new(ErrorCode::InfraDown, problem));
        };
        let seed = secrets::ssh_seed(&self.deployment_secret().await?, record.id);
        let reach = adapter.cloud.reach(&machine).await?;
        let login = Login::Key(Key::from_seed(&seed));
        let opened = Connection::open(reach.address(), &login, Trust::Only(host_keys)).await;
        let connection = opened.map_err(|error| ssh_error(name, &error))?;
        Ok(SshLogin { connection, _reach: Some(reach) })
    }
}

impl ExecTarget {
    pub fn is_this_host(&self) -> bool {
        matches!(self.location, Location::ThisHost)
    }

    pub fn info(&self, command: Option<&str>) -> Result<ExecInfo> {
        Ok(ExecInfo {
            name: self.name.clone(),
            machine: self.worker.machine(),
            secrets: self.secrets.clone(),
            local_line: self.shell_line(command)?.filter(|_| self.is_this_host()),
        })
    }

    /// The line for the login shell that runs `command`, or an interactive shell, with the
    /// attempt's folder and variables. None is the account's own shell.
    pub fn shell_line(&self, command: Option<&str>) -> Result<Option<String>> {
        let Some(attempt) = &self.attempt else { return Ok(command.map(str::to_owned)) };
        let id @ AttemptId { job, .. } = attempt.id;
        let agent_folder = &self.agent_folder;
        if command.is_some_and(|line| line.contains('\0')) {
            return Err(ApiError::refused("the command contains a NUL character"));
        }
        let command = command.map(|line| format!("/bin/sh -c {}", shell_quote(line)));
        // The agent writes the script a moment after the job starts.
        let (tries, problem) = match attempt.ended_at {
            None => (25, "has no folder yet: its files may still be on their way"),
            Some(_) => {
                (1, "has ended and its folder is gone; --keep-on-failure keeps a failed job's")
            }
        };
        // On a host, a command that was meant for a job's copy must not run among the owner's files.
        let (as_root, fallback) = match self.location {
            Location::Machine(_) => (
                r#"[ "$(id -u)" = 0 ] || as='sudo -n'
                   $as true </dev/null 2>/dev/null || problem='ran as root, and this account has no sudo'"#,
                format!(
                    r#"echo "stado: this is a plain login to its machine" >&2; exec {}"#,
                    command.as_deref().unwrap_or(r#""${SHELL:-/bin/sh}" -l"#)
                ),
            ),
            _ => (":", "exit 1".to_owned()),
        };
        let script = format!(
            r#"script={agent_folder}/attempts/{id}/{EXEC_SCRIPT} as= problem="{problem}" tries={tries}
               {as_root}
               while $as true </dev/null 2>/dev/null && [ $((tries -= 1)) -ge 0 ]; do
                 $as test -e "$script" </dev/null && exec $as /bin/sh "$script" {}
                 sleep 0.2
               done
               echo "stado: {job} $problem" >&2
               {fallback}"#,
            command.as_deref().unwrap_or_default()
        );
        Ok(Some(format!("exec /bin/sh -c {}", shell_quote(&script))))
    }
}

async fn latest_attempt(store: &Store, id: &str) -> Result<(Attempt, Batch)> {
    let unknown = || {
        let problem = format!("`{id}` is no job, machine or host; see `stado status`");
        ApiError::new(ErrorCode::NotFound, problem)
    };
    let target: Target = id.parse().map_err(|_| unknown())?;
    let batch =
        store.batch(target.batch()).await.map_err(ApiError::internal)?.ok_or_else(unknown)?;
    let first = batch.range.first();
    let index = match target {
        Target::Job(job) if batch.range.indexes().contains(&job.index) => job.index,
        Target::Job(_) => return Err(unknown()),
        Target::Batch(_) if batch.range.count() == 1 => first,
        Target::Batch(id) => {
            let problem = format!("{id} has several jobs; name one, such as {id}.{first}");
            return Err(ApiError::refused(problem));
        }
    };
    let mut jobs = store.jobs(&batch, index..=index).await.map_err(ApiError::internal)?;
    let latest = jobs.pop().and_then(|(_, mut attempts)| attempts.pop());
    Ok((latest.ok_or_else(|| ApiError::refused(format!("{id} has no machine yet")))?, batch))
}
