//! Which machines an operator's order is for, and which the fence keeps from being released.

use std::time::Duration;

use stado_core::Offer;
use stado_core::names::{Mark, Naming, Prefix, launched_at};
use stado_model::{MachineRecord, Target, WorkerId};
use stado_protocol::{ApiError, ReleaseRequest};

use crate::{Instance, Inventory, Operator, Result, refused};

/// Whose machines a release of all is for.
#[derive(Debug, Clone)]
pub enum Owners {
    ThisDeployment,
    /// The deployment with this mark, which may be this one.
    Marked(Mark),
    /// Every agent machine of our prefix that we have no record of, whatever its mark.
    AnyMark,
}

impl Operator<'_> {
    /// The machines with these names or ids, each once.
    pub fn named<'a>(&self, inventory: &'a Inventory, ids: &[String]) -> Result<Vec<&'a Instance>> {
        let mut chosen: Vec<&Instance> = Vec::new();
        for id in ids {
            let instance = inventory.find(id)?;
            // A running coordinator may not share a fence that is set in this environment.
            self.profile.selection.check(&instance.provider)?;
            if !chosen.iter().any(|earlier| std::ptr::eq(*earlier, instance)) {
                chosen.push(instance);
            }
        }
        Ok(chosen)
    }

    /// Those that the fence admits. A machine of unknown age is never older than anything.
    pub fn owned_by<'a>(
        &self,
        inventory: &'a Inventory,
        owners: &Owners,
        older_than: Option<Duration>,
    ) -> Vec<&'a Instance> {
        let is_theirs = |instance: &Instance| match owners {
            Owners::Marked(mark) if inventory.mark.as_ref() != Some(mark) => {
                instance.foreign == Some(mark.to_string())
            }
            Owners::ThisDeployment | Owners::Marked(_) => instance.foreign.is_none(),
            Owners::AnyMark => instance.record.is_none(),
        };
        let is_old = |instance: &Instance| {
            older_than.is_none_or(|least| instance.age().is_some_and(|age| age >= least))
        };
        let is_admitted = |it: &Instance| self.profile.selection.check(&it.provider).is_ok();
        let is_chosen =
            |it: &&Instance| !it.unmanaged && is_admitted(it) && is_theirs(it) && is_old(it);
        inventory.instances.iter().filter(is_chosen).collect()
    }

    /// The fence's refusal to release a machine that runs `target` or was rented for it, if any.
    pub async fn fenced_machines_of(&self, target: Target) -> Result<Option<ApiError>> {
        let store = self.store().await?;
        let mut machines = store.open_machines().await.map_err(ApiError::broken)?;
        let refusal = |record: &MachineRecord| self.profile.selection.check(&record.provider).err();
        machines.retain(|record| record.is_held() && refusal(record).is_some());
        if machines.is_empty() {
            return Ok(None);
        }
        let mut attempts = store.live().await.map_err(ApiError::broken)?.attempts;
        attempts.retain(|attempt| match target {
            Target::Batch(batch) => attempt.id.job.batch == batch,
            Target::Job(job) => attempt.id.job == job,
        });
        let batch = store.batch(target.batch()).await.map_err(ApiError::broken)?;
        let whole_batch =
            batch.filter(|it| matches!(target, Target::Batch(_)) || it.range.count() == 1);
        machines.retain(|record| {
            let rented_for = record.rental.as_ref().and_then(|rental| rental.workload.batch());
            whole_batch.as_ref().is_some_and(|batch| Some(batch.id) == rented_for)
                || attempts.iter().any(|attempt| attempt.worker == WorkerId::Machine(record.id))
        });
        let names = Vec::from_iter(machines.iter().map(|record| &*record.name)).join(", ");
        Ok(machines.first().and_then(refusal).map(|refusal| {
            refused(format!(
                "{refusal}; the cancel of {target} is recorded, but this is not released and goes \
                 on billing: {names}"
            ))
        }))
    }
}

/// Whether `name` could as well start with a longer prefix, as `ci-nightly-a10-…` does beside `ci`.
/// It could not where the part after `prefix` is one word, or the accelerator of one of `offers`.
pub(crate) fn may_have_longer_prefix(name: &str, prefix: &Prefix, offers: &[Offer]) -> bool {
    let [mark, serial, _time, head] = name.rsplitn(4, '-').collect::<Vec<_>>()[..] else {
        return false;
    };
    let (Ok(mark), Ok(serial), Some(time)) = (mark.parse(), serial.parse(), launched_at(name))
    else {
        return false;
    };
    let naming = Naming { prefix: prefix.clone(), mark };
    head.strip_prefix(&format!("{prefix}-")).is_some_and(|rest| rest.contains('-'))
        && !offers.iter().any(|offer| naming.name(offer, time, serial) == name)
}

impl Instance {
    /// The order that releases `instances`.
    pub fn release_request(instances: &[&Self], same_account: bool) -> ReleaseRequest {
        ReleaseRequest {
            recorded: instances.iter().filter_map(|i| Some(i.record.as_ref()?.number)).collect(),
            strays: instances.iter().filter_map(|instance| instance.stray.clone()).collect(),
            same_account,
            ..ReleaseRequest::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use stado_core::{Accelerator, Size};

    use super::*;

    #[test]
    fn an_accelerator_of_several_words_is_not_taken_for_a_longer_prefix() {
        let offers = [Offer::gpu("any", 1, Accelerator::new("nvidia-rtx-4090", Size::gib(24)))];
        let is_doubtful = |head| {
            let name = format!("{head}-1800000000-7-k7x2");
            may_have_longer_prefix(&name, &"ci".parse().unwrap(), &offers)
        };
        let heads = ["ci-rtx-4090", "ci-h200", "ci-nightly-rtx-4090", "ci-nightly-h200"];
        assert_eq!(heads.map(is_doubtful), [false, false, true, true]);
    }
}
