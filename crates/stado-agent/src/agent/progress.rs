//! Reports what each attempt is doing. An attempt that ends quickly is never reported.

use std::time::Duration;

use stado_model::{Activity, Device, GpuUse, Stage, Transfer};
use stado_protocol::link::ToCoordinator;
use tokio::time::Instant;

use super::attempts::RunningAttempt;
use super::{Agent, Connection};
use crate::data::Downloads;

/// The time between reports of transfers, and how long an attempt runs before it is first reported.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

impl Agent<'_> {
    pub(super) fn report_activities(&mut self) {
        let Some(connection) = self.connection.as_ref().filter(|link| link.is_welcomed) else {
            return;
        };
        for (&attempt, running) in &mut self.running {
            if connection.sender.has_room_for_message()
                && let Some(activity) =
                    running.changed_activity(&self.host.capacity.gpus, &self.downloads)
            {
                running.reported = Some(activity.clone());
                connection.sender.send(&ToCoordinator::Activity { attempt, activity });
            }
        }
    }

    pub(super) fn report_transfers(&mut self) {
        let is_due = |link: &&mut Connection| {
            link.is_welcomed && link.transfers_reported_at.elapsed() >= REPORT_INTERVAL
        };
        let Some(connection) = self.connection.as_mut().filter(is_due) else { return };
        connection.transfers_reported_at = Instant::now();
        let is_fetching = |job: &RunningAttempt| job.progress.borrow().stage < Stage::Running;
        if !self.running.values().any(is_fetching) {
            self.downloads.forget_progress();
        }
        let progress = self.downloads.progress();
        let waiting = self.running.iter().filter(|(_, job)| job.awaits_download(&self.downloads));
        let transfers = waiting.map(|(id, _)| (*id, progress)).chain(self.deliveries.transfers());
        for (attempt, transfer) in transfers {
            if transfer.total_bytes >= Transfer::MIN_PROGRESS_BYTES
                && connection.sender.has_room_for_message()
            {
                connection.sender.send(&ToCoordinator::Transfer { attempt, transfer });
            }
        }
    }
}

impl RunningAttempt {
    fn changed_activity(&self, devices: &[Device], downloads: &Downloads) -> Option<Activity> {
        let mut activity = self.progress.borrow().clone();
        let is_worth_reporting = self.reported.is_some()
            || activity.stage == Stage::Setup
            || !activity.largest.is_empty()
            || self.awaits_download(downloads)
            || self.started_at.elapsed() >= REPORT_INTERVAL;
        if !is_worth_reporting {
            return None;
        }
        let own = devices.iter().filter(|device| self.gpus.contains(&device.index));
        activity.gpus = own.map(GpuUse::from).collect();
        (self.reported.as_ref() != Some(&activity)).then_some(activity)
    }
}
