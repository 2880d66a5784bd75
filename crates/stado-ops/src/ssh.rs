//! Logging in to the machine of a job. It works on either route, and needs no coordinator.

use stado_api::{ApiError, ErrorCode};
use stado_core::gpu_cloud::Reach;
use stado_engine::secrets;
use stado_model::{HostRecord, MachineRecord, Target, WorkerId};
use stado_store::Store;
use stado_tunnel::{Connection, Key, Login, SshError, Trust};

use crate::{Operator, Result, refused};

/// A login to a machine or host whose key has been checked.
pub struct Visit {
    pub name: String,
    pub connection: Connection,
    _reach: Option<Reach>,
}

impl Operator<'_> {
    /// `id` is a job, a batch of one job, or the name of a machine or registered host.
    pub async fn visit(&self, id: &str) -> Result<Visit> {
        let store = self.store().await?;
        let live = store.live().await.map_err(ApiError::broken)?;
        let hosts = || live.hosts.iter().filter(|host| !host.removed);
        let machines = || live.machines.iter().filter(|machine| machine.is_in_service());
        let by_name = (hosts().find(|host| host.name == id).map(|host| WorkerId::Host(host.id)))
            .or_else(|| {
                let mut called = machines().filter(|m| m.name == id || m.vendor_id() == Some(id));
                called.next().map(|machine| WorkerId::Machine(machine.id))
            });
        let worker = match by_name {
            Some(worker) => worker,
            None => worker_of(&store, id).await?,
        };
        let gone = || refused(format!("the machine of {id} has been released or removed"));
        match worker {
            WorkerId::ThisHost => {
                Err(refused(format!("{id} ran on this host, which needs no SSH")))
            }
            WorkerId::Host(id) => {
                self.visit_host(hosts().find(|host| host.id == id).ok_or_else(gone)?).await
            }
            WorkerId::Machine(id) => {
                self.visit_machine(
                    &store,
                    machines().find(|machine| machine.id == id).ok_or_else(gone)?,
                )
                .await
            }
        }
    }

    async fn visit_machine(&self, store: &Store, record: &MachineRecord) -> Result<Visit> {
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
        Ok(Visit {
            connection: opened.map_err(|error| failure(&name, &error))?,
            name,
            _reach: Some(reach),
        })
    }

    async fn visit_host(&self, host: &HostRecord) -> Result<Visit> {
        let connection = self.log_in(&host.name, &host.address).await?;
        Ok(Visit { name: host.name.clone(), connection, _reach: None })
    }
}

/// Where the job's latest attempt ran.
async fn worker_of(store: &Store, id: &str) -> Result<WorkerId> {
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
    latest.map(|attempt| attempt.worker).ok_or_else(|| refused(format!("{id} has no machine yet")))
}

pub(crate) fn failure(name: &str, error: &SshError) -> ApiError {
    let code = match error {
        SshError::Connection(_) => ErrorCode::InfraDown,
        SshError::LoginRefused(_) | SshError::NotAKey(_) => ErrorCode::Auth,
        SshError::UnknownHostKey(_) | SshError::ForwardRefused => ErrorCode::Refused,
    };
    ApiError::new(code, format!("{name}: {error}"))
}
