//! Logging in to the machine of a job. It works on either route, and needs no coordinator.

use stado_core::gpu_cloud::Reach;
use stado_engine::{secrets, startup};
use stado_model::{Attempt, MachineId, MachineRecord, Target, WorkerId};
use stado_protocol::link::EXEC_SCRIPT;
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Store;
use stado_tunnel::{Connection, Key, Login, SshError, Trust};

use crate::{Operator, Result, refused};

pub struct Visit {
    pub name: String,
    /// None unless it is a rented machine.
    pub machine: Option<MachineId>,
    /// What to run there. None is the account's own shell.
    pub line: Option<String>,
    /// The job's variables that this shell will lack.
    pub secrets: Vec<String>,
    /// None on this host.
    pub login: Option<SshLogin>,
}

/// A login to a machine or host whose key has been checked.
pub struct SshLogin {
    pub connection: Connection,
    _reach: Option<Reach>,
}

impl Operator<'_> {
    /// `id` is a job, a batch of one job, or the name of a machine or registered host. `line` is
    /// run in place of a shell.
    pub async fn visit(&self, id: &str, line: Option<String>) -> Result<Visit> {
        let store = self.store().await?;
        let live = store.live().await.map_err(ApiError::broken)?;
        let hosts = || live.hosts.iter().filter(|host| !host.removed);
        let machines = || live.machines.iter().filter(|machine| machine.is_in_service());
        let by_name = (hosts().find(|host| host.name == id).map(|host| WorkerId::Host(host.id)))
            .or_else(|| {
                let mut called = machines().filter(|m| m.name == id || m.vendor_id() == Some(id));
                called.next().map(|machine| WorkerId::Machine(machine.id))
            });
        let (worker, attempt, secrets) = match by_name {
            Some(worker) => (worker, None, Vec::new()),
            None => {
                let (attempt, secrets) = latest_attempt(&store, id).await?;
                (attempt.worker, Some(attempt), secrets)
            }
        };
        let gone = || refused(format!("the machine of {id} has been released or removed"));
        let (name, agent_folder, login) = match worker {
            WorkerId::ThisHost => {
                ("this host".to_owned(), quoted(&self.home.agent().to_string_lossy()), None)
            }
            WorkerId::Host(id) => {
                let host = hosts().find(|host| host.id == id).ok_or_else(gone)?;
                let deployment = store.deployment().await.map_err(ApiError::broken)?;
                let secret = deployment.map(|deployment| deployment.secret).unwrap_or_default();
                let folder = startup::host_folder(&host.name, &secrets::token(&secret, worker));
                let connection = self.log_in(&host.name, &host.address).await?;
                let login = SshLogin { connection, _reach: None };
                (host.name.clone(), format!("\"$HOME\"/{folder}"), Some(login))
            }
            WorkerId::Machine(id) => {
                let record = machines().find(|machine| machine.id == id).ok_or_else(gone)?;
                let login = self.visit_machine(&store, record).await?;
                (record.name.clone(), startup::MACHINE_FOLDER.to_owned(), Some(login))
            }
        };
        let line = match attempt {
            Some(attempt) => Some(way_in(&attempt, &agent_folder, line.as_deref())),
            None => line,
        };
        Ok(Visit { name, machine: worker.machine(), line, secrets, login })
    }

    /// Why the machine was released, if it was.
    pub async fn release_reason(&self, id: MachineId) -> Option<String> {
        let record = self.store().await.ok()?.machine(id).await.ok()??;
        record.release_reason.clone().filter(|_| !record.is_in_service())
    }

    async fn visit_machine(&self, store: &Store, record: &MachineRecord) -> Result<SshLogin> {
        let adapter = self.adapter(&record.provider)?;
        let name = record.name.clone();
        let host_keys: Vec<_> = record.host_keys.iter().flat_map(|key| key.parse()).collect();
        let deployment = store.deployment().await.map_err(ApiError::broken)?;
        let (Some(machine), Some(deployment), false) =
            (record.reachable(), deployment, host_keys.is_empty())
        else {
            let problem = format!(
                "the address and host key of {name} are not known yet; try again once it has booted"
            );
            return Err(ApiError::new(ErrorCode::InfraDown, problem));
        };
        let reach = adapter.cloud.reach(&machine).await?;
        let login = Login::Key(Key::from_seed(&secrets::ssh_seed(&deployment.secret, record.id)));
        let opened = Connection::open(reach.address(), &login, Trust::Only(host_keys)).await;
        let connection = opened.map_err(|error| failure(&name, &error))?;
        Ok(SshLogin { connection, _reach: Some(reach) })
    }
}

/// A line for the login shell that runs `line`, or a shell, where the attempt ran and as it ran.
/// `agent_folder` is already a word for `sh`.
fn way_in(attempt: &Attempt, agent_folder: &str, line: Option<&str>) -> String {
    let (id, job) = (attempt.id, attempt.id.job);
    let command = line.map(|line| format!("/bin/sh -c {}", quoted(line)));
    // The agent writes the script a moment after the job starts.
    let (tries, problem) = match attempt.ended_at {
        None => (25, "has no folder yet: its files may still be on their way"),
        Some(_) => (1, "has ended and its folder is gone; --keep-on-failure keeps a failed job's"),
    };
    // A command that was meant for a job's copy must not run among its owner's own files.
    let (as_root, otherwise) = match attempt.worker {
        WorkerId::Machine(_) => (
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
           {otherwise}"#,
        command.as_deref().unwrap_or_default()
    );
    format!("exec /bin/sh -c {}", quoted(&script))
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// With the names of its job's secrets.
async fn latest_attempt(store: &Store, id: &str) -> Result<(Attempt, Vec<String>)> {
    let unknown = || {
        let problem = format!("`{id}` is no job, machine or host; see `stado status`");
        ApiError::new(ErrorCode::NotFound, problem)
    };
    let target: Target = id.parse().map_err(|_| unknown())?;
    let batch = store.batch(target.batch()).await.map_err(ApiError::broken)?.ok_or_else(unknown)?;
    let index = match target {
        Target::Job(job) if batch.range.indexes().contains(&job.index) => job.index,
        Target::Job(_) => return Err(unknown()),
        Target::Batch(_) if batch.range.count() == 1 => batch.range.first(),
        Target::Batch(id) => {
            return Err(refused(format!(
                "{id} has several jobs; name one, such as {id}.{}",
                batch.range.first()
            )));
        }
    };
    let jobs = store.jobs(&batch, index..=index).await.map_err(ApiError::broken)?;
    let latest = jobs.first().and_then(|(_, attempts)| attempts.last());
    let latest = latest.ok_or_else(|| refused(format!("{id} has no machine yet")))?;
    Ok((latest.clone(), batch.spec.secrets.keys().cloned().collect()))
}

pub(crate) fn failure(name: &str, error: &SshError) -> ApiError {
    let code = match error {
        SshError::Connection(_) => ErrorCode::InfraDown,
        SshError::LoginRefused(_) | SshError::NotAKey(_) => ErrorCode::Auth,
        SshError::UnknownHostKey(_) | SshError::ForwardRefused => ErrorCode::Refused,
    };
    ApiError::new(code, format!("{name}: {error}"))
}
