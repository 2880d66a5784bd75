//! Telling the coordinator what each attempt is doing. Nothing is told of one that is soon over.

use std::time::Duration;

use stado_model::{Activity, Device, GpuUse, Stage, Transfer};
use stado_protocol::link::ToCoordinator;
use tokio::time::Instant;

use super::{Agent, Connection, Running};
use crate::job::Progress;

const WORTH_TELLING: Duration = Duration::from_millis(500);

impl Agent<'_> {
    pub(super) fn tell_activities(&mut self) {
        let Some(connection) = self.connection.as_ref().filter(|link| link.is_welcomed) else {
            return;
        };
        for (&attempt, running) in &mut self.running {
            if connection.outlet.has_room_for_message()
                && let Some(activity) = running.news(&self.host.capacity.gpus)
            {
                running.told = Some(activity.clone());
                connection.outlet.send(&ToCoordinator::Activity { attempt, activity });
            }
        }
    }

    pub(super) fn tell_transfers(&mut self) {
        let is_due = |link: &&mut Connection| {
            link.is_welcomed && link.transfers_told_at.elapsed() >= WORTH_TELLING
        };
        let Some(connection) = self.connection.as_mut().filter(is_due) else { return };
        connection.transfers_told_at = Instant::now();
        let is_fetching = |job: &Running| job.progress.borrow().stage < Stage::Running;
        if !self.running.values().any(is_fetching) {
            self.downloads.forget_progress();
        }
        let progress = self.downloads.progress();
        let waiting = self.running.iter().filter(|(_, job)| job.awaits_download());
        let transfers = waiting.map(|(id, _)| (*id, progress)).chain(self.deliveries.transfers());
        for (attempt, transfer) in transfers {
            if transfer.total_bytes >= Transfer::MIN_PROGRESS_BYTES
                && connection.outlet.has_room_for_message()
            {
                connection.outlet.send(&ToCoordinator::Transfer { attempt, transfer });
            }
        }
    }
}

impl Running {
    fn news(&self, devices: &[Device]) -> Option<Activity> {
        let Progress { stage, log_offset, checkpoint_warning, largest } =
            self.progress.borrow().clone();
        let is_of_note = self.told.is_some()
            || stage == Stage::Setup
            || !largest.is_empty()
            || self.awaits_download()
            || self.began.elapsed() >= WORTH_TELLING;
        let own = devices.iter().filter(|device| self.gpus.contains(&device.index));
        is_of_note
            .then(|| Activity {
                stage,
                log_offset,
                gpus: own.map(GpuUse::from).collect(),
                transfer: None,
                largest,
                checkpoint_warning,
            })
            .filter(|activity| self.told.as_ref() != Some(activity))
    }
}
