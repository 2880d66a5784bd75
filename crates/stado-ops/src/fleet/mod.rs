//! The registered hosts as they are on record, and what is left on one that is removed.

pub(crate) mod keys;
pub(crate) mod login;

use serde::Serialize;
use stado_core::gpu_cloud::SshAddress;
use stado_engine::{secrets, startup};
use stado_model::{Capacity, HostRecord, WorkerId};
use stado_protocol::{ApiError, ErrorCode, check_host_name};

use crate::ssh::failure;
use crate::{Operator, Result, refused, show_address};

#[derive(Debug, Serialize)]
pub struct Host {
    pub name: String,
    pub address: String,
    pub connected: bool,
    pub draining: bool,
    pub owner_only: bool,
    /// What its agent last said that it has.
    pub capacity: Option<Capacity>,
    /// Why its agent was not connected when a coordinator last tried.
    pub trouble: Option<String>,
}

/// What a removed host still has of ours, besides our line in its `authorized_keys`.
#[derive(Debug, Serialize)]
pub struct Leftovers {
    /// The agent and its log.
    pub folder: String,
    /// Why the agent is not known to have stopped.
    pub agent_trouble: Option<String>,
}

impl Operator<'_> {
    /// The record of a connection outlives the coordinator that had it.
    pub async fn hosts(&self, coordinator_running: bool) -> Result<Vec<Host>> {
        let shown = |record: HostRecord| Host {
            name: record.name,
            address: show_address(&record.address),
            connected: record.connected && coordinator_running,
            draining: record.draining,
            owner_only: record.owner_only,
            capacity: record.capacity,
            trouble: record.trouble,
        };
        Ok(self.registered().await?.into_iter().map(shown).collect())
    }

    pub async fn host(&self, name: &str) -> Result<HostRecord> {
        self.record_of(name).await?.ok_or_else(|| {
            let problem = format!("no host is registered as `{name}`; see `stado fleet ls`");
            ApiError::new(ErrorCode::NotFound, problem)
        })
    }

    /// Ends the agent of a removed host. The coordinator can dismiss only one that is connected,
    /// and any other would go on calling for ever.
    pub async fn clear_out(&self, host: &HostRecord) -> Result<Leftovers> {
        let deployment = self.store().await?.deployment().await.map_err(ApiError::broken)?;
        let secret = deployment.map(|deployment| deployment.secret).unwrap_or_default();
        let token = secrets::token(&secret, WorkerId::Host(host.id));
        let folder = format!("~/{}", startup::host_folder(&host.name, &token));
        // The mark stops a start that is still on its way. The process id is good only while its
        // lock is held.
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
            let finished = finished.map_err(|error| failure(&host.name, &error))?;
            if finished.succeeded { Ok(()) } else { Err(refused(finished.output)) }
        };
        Ok(Leftovers { agent_trouble: stop.await.err().map(|error| error.message), folder })
    }

    pub(crate) async fn address_of(
        &self,
        name: &str,
        given: Option<SshAddress>,
    ) -> Result<SshAddress> {
        let address = given.or(self.record_of(name).await?.map(|host| host.address));
        address.ok_or_else(|| {
            refused(format!("{name} is not registered; give its USER@HOST after its name"))
        })
    }

    pub(crate) async fn record_of(&self, name: &str) -> Result<Option<HostRecord>> {
        check_host_name(name)?;
        Ok(self.registered().await?.into_iter().find(|host| host.name == name))
    }

    async fn registered(&self) -> Result<Vec<HostRecord>> {
        let mut hosts = self.store().await?.hosts().await.map_err(ApiError::broken)?;
        hosts.retain(|host| !host.removed);
        Ok(hosts)
    }
}
