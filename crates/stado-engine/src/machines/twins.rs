//! Keeps a stopped twin (a duplicate that the vendor created) while it may have a job's result.
//!
//! Twins share a token, so the agent that ran our jobs may be on either one. A stopped twin bills
//! only for its disk. It is kept until the recorded machine proves to have that agent, or not to.

use std::collections::BTreeMap;

use stado_core::gpu_cloud::{Machine, MachineState};
use stado_model::{MachineId, MachineRecord};

use super::MachineController;
use crate::reasons::ReleaseReason;

impl MachineController<'_> {
    /// Takes the stopped twins that may have results out of `listed`, and remembers them.
    pub(super) fn keep_stopped_twins(&mut self, provider: &str, listed: &mut Vec<Machine>) {
        let records = || self.machines.unreleased().filter(|record| record.provider == provider);
        let mut kept = BTreeMap::new();
        listed.retain(|machine| {
            let is_unrecorded = machine.state == MachineState::Stopped
                && records().all(|record| record.vendor_id() != Some(&machine.reference.id));
            let original = records().take_while(|_| is_unrecorded).find(|record| {
                record.name == machine.name
                    && record.reference.is_some()
                    && self.recovery_vendor(record).is_some()
                    && !self.is_connected(record.id)
            });
            if let Some(record) = original {
                kept.insert(record.id, machine.clone());
            }
            original.is_none()
        });
        self.machines.strays.entry(provider.to_owned()).or_default().stopped_twins = kept;
    }

    /// The recorded machine has no agent of ours. If it has a stopped twin, the record moves to the
    /// twin, which is then recovered, and the machine is released as the duplicate. Returns false
    /// if there is no such twin.
    pub(super) fn switch_to_twin(&mut self, id: MachineId) -> bool {
        let Some(record) = self.machines.in_service(id).cloned() else { return false };
        let has_call_in_flight = self.machines.has_call_in_flight(id);
        let Some(strays) = self.machines.strays.get_mut(&record.provider) else { return false };
        // The answer would be taken to be about the twin, so the switch waits for it.
        if has_call_in_flight {
            return strays.stopped_twins.contains_key(&id);
        }
        let Some((mut machine, original)) =
            strays.stopped_twins.remove(&id).zip(record.reference.clone())
        else {
            return false;
        };
        tracing::warn!(machine = record.name, "its agent is not there; starting its stopped twin");
        let twin = std::mem::replace(&mut machine.reference, original);
        self.machines.update(id, |record| record.reference = Some(twin));
        self.mark_stopped(&record, 0);
        let MachineRecord { provider, account, intended_at, .. } = record;
        self.release_stray(&provider, &account, &machine, intended_at, ReleaseReason::Twin);
        true
    }
}
