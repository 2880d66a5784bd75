//! Telling the coordinator what each attempt is doing. Nothing is told of one that is soon over.

use std::time::Duration;

use stado_api::link::ToCoordinator;
use stado_model::{Activity, Device, GpuUse, Stage};

use super::{Agent, Running};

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
}

impl Running {
    fn news(&self, devices: &[Device]) -> Option<Activity> {
        let (stage, log_offset) = *self.stage.borrow();
        let is_of_note = self.told.is_some()
            || stage == Stage::Setup
            || self.awaits_download()
            || self.began.elapsed() >= WORTH_TELLING;
        let own = devices.iter().filter(|device| self.gpus.contains(&device.index));
        is_of_note
            .then(|| Activity { stage, log_offset, gpus: own.map(GpuUse::from).collect() })
            .filter(|activity| self.told.as_ref() != Some(activity))
    }
}
