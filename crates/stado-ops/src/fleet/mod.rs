//! Lists the registered hosts, and stops the agent of one that has been removed.

pub(crate) mod keys;
pub(crate) mod login;

use stado_core::gpu_cloud::SshAddress;
use stado_core::registry::LOCAL;
use stado_engine::{secrets, startup};
use stado_model::{HostRecord, WorkerId};
use stado_protocol::{
    ApiError, ErrorCode, Host, HostCleanup, HostList, check_host_name, format_address,
};

use self::login::ssh_error;
use crate::{Operator, Result};

impl Operator {
    /// A record stays connected even after its coordinator has stopped, hence the argument.
    pub async fn hosts(&self, coordinator_running: bool) -> Result<HostList> {
        let records = self.host_records().await?.into_iter().filter(|host| !host.removed);
        let hosts = records.map(|record| Host {
            name: record.name,
            address: format_address(&record.address),
            connected: record.connected && coordinator_running,
            draining: record.draining,
            owner_only: record.owner_only,
            capacity: record.capacity,
            error: record.status_note,
        });
        let refusal = self.profile.selection.check(LOCAL).err().map(|it| it.to_string());
        Ok(HostList { hosts: hosts.collect(), refusal })
    }

    /// Stops the agent of a removed host. The coordinator can shut down only an agent that is
    /// connected, and any other would keep reconnecting.
    pub async fn clean_up_host(&self, name: &str) -> Result<HostCleanup> {
        let records = self.host_records().await?.into_iter();
        let host = records.filter(|host| host.name == name && host.removed).max_by_key(|it| it.id);
        let host = host.ok_or_else(|| {
            ApiError::new(ErrorCode::NotFound, format!("no host called `{name}` has been removed"))
        })?;
        let folder = format!("~/{}", self.agent_folder_on(&host).await?);
        // The `removed` file stops an agent that is still starting. The process id is valid only
        // while the agent has its lock.
        let script = format!(
            r#"set -eu; umask 077; mkdir -p {folder}; cd {folder}; : >removed
               [ -s boot.pid ] || exit 0
               flock -n boot.lock true || kill -s TERM -- "-$(cat boot.pid)" || :
               flock -w 15 agent.lock true || {{ echo 'its agent has not ended yet'; exit 1; }}
            "#
        );
        let stop = async {
            let connection = self.log_in(&host.name, &host.address).await?;
            let finished = connection.run_script(&script).await;
            let finished = finished.map_err(|error| ssh_error(&host.name, &error))?;
            if finished.succeeded { Ok(()) } else { Err(ApiError::refused(finished.output)) }
        };
        Ok(HostCleanup { agent_error: stop.await.err().map(|error| error.message), folder })
    }

    /// The agent's folder, relative to the account's home.
    pub(crate) async fn agent_folder_on(&self, host: &HostRecord) -> Result<String> {
        let token = secrets::token(&self.deployment_secret().await?, WorkerId::Host(host.id));
        Ok(startup::host_folder(&host.name, &token))
    }

    /// The secret that tokens and machines' SSH keys are derived from.
    pub(crate) async fn deployment_secret(&self) -> Result<String> {
        let deployment = self.store().await?.deployment().await.map_err(ApiError::internal)?;
        Ok(deployment.ok_or_else(|| ApiError::internal("the database was emptied"))?.secret)
    }

    /// The given address, or else the registered one.
    async fn address_of(&self, name: &str, given: Option<SshAddress>) -> Result<SshAddress> {
        let address = given.or(self.registered_host(name).await?.map(|host| host.address));
        let problem = format!("{name} is not registered; give its USER@HOST after its name");
        address.ok_or(ApiError::refused(problem))
    }

    pub(crate) async fn registered_host(&self, name: &str) -> Result<Option<HostRecord>> {
        check_host_name(name)?;
        Ok(self.host_records().await?.into_iter().find(|host| host.name == name && !host.removed))
    }

    async fn host_records(&self) -> Result<Vec<HostRecord>> {
        self.store().await?.hosts().await.map_err(ApiError::internal)
    }
}
