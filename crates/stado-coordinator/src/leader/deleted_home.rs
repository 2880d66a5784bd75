//! Releases the machines when the home is deleted, since only this coordinator's memory then has
//! their records.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use stado_config::{Home, Profile};
use stado_core::gpu_cloud::{Patience, release_confirmed};
use stado_core::{GpuCloud, Result};
use stado_model::MachineRecord;
use stado_protocol::ApiError;
use tokio::time::{Instant, sleep};

use crate::providers::Adapters;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The files whose loss means that the home was deleted, each with its inode. The coordinator keeps
/// them open, so no new file can have that inode.
pub(crate) struct HomeWatch(Vec<(PathBuf, u64)>);

impl HomeWatch {
    pub fn new(home: &Home, profile: &Profile) -> Self {
        let paths = match profile.database {
            None => vec![home.database()],
            Some(_) => vec![home.coordinator_lock(), home.socket()],
        };
        let with_inode = |path: PathBuf| path.metadata().ok().map(|it| (path, it.ino()));
        Self(paths.into_iter().map(with_inode).collect::<Option<_>>().unwrap_or_default())
    }

    pub fn is_deleted(&self) -> bool {
        let is_gone = |(path, inode): &(PathBuf, u64)| match path.metadata() {
            Ok(metadata) => metadata.ino() != *inode,
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        !self.0.is_empty() && self.0.iter().all(is_gone)
    }

    pub async fn wait_for_deletion(&self) {
        while !self.is_deleted() {
            sleep(CHECK_INTERVAL).await;
        }
    }
}

/// Returns the error that the coordinator exits with, which names whatever may still bill.
pub(crate) async fn release_all(
    home: &Home,
    machines: &[MachineRecord],
    adapters: &Adapters,
    profile: &Profile,
) -> ApiError {
    let root = home.root().display();
    tracing::error!("{root} was deleted; releasing every machine");
    let mut timing = Patience::default();
    timing.poll = timing.poll.min(profile.coordinator.tick);
    timing.grace = profile.machines.launch_grace;
    timing.deadline = timing.grace + profile.machines.abandon_after.max(timing.deadline);
    let failure_of = async |record: &MachineRecord| {
        let cause = match adapters.get(&*record.provider) {
            Some(it) => release(&*it.provider.cloud, record, timing).await.err()?.to_string(),
            None => format!("{} cannot be called", record.provider),
        };
        Some(format!("; {} may still bill, so delete it at its vendor: {cause}", record.name))
    };
    let failures =
        Vec::from_iter(join_all(machines.iter().map(failure_of)).await.into_iter().flatten());
    ApiError::internal(format!(
        "{root} was deleted, so the coordinator has stopped, and has released {} of its {} machines{}",
        machines.len() - failures.len(),
        machines.len(),
        failures.concat()
    ))
}

async fn release(cloud: &dyn GpuCloud, record: &MachineRecord, timing: Patience) -> Result<()> {
    if let Some(reference) = &record.reference {
        return release_confirmed(cloud, reference, timing).await;
    }
    // The launch was not answered, so the machine can appear until the grace period is over.
    let start = Instant::now();
    loop {
        match cloud.find(&record.name).await {
            Ok(found) if !found.is_empty() || start.elapsed() >= timing.grace => {
                for machine in found {
                    release_confirmed(cloud, &machine.reference, timing).await?;
                }
                return Ok(());
            }
            Err(error) if start.elapsed() >= timing.deadline => return Err(error),
            Ok(_) | Err(_) => sleep(timing.poll).await,
        }
    }
}
