//! The data that each worker has recently had, so that a job can go where its data already is.
//!
//! This is only a hint: it is not stored, and an agent may have deleted the data since.

use std::collections::{BTreeMap, VecDeque};

use stado_model::{BatchId, BatchSpec, Bundle, Source, VolumeName, WorkerId};

use super::Workers;

const MAX_REMEMBERED: usize = 64;

/// The oldest comes first.
#[derive(Default)]
pub(super) struct RecentData(VecDeque<Data>);

#[derive(PartialEq)]
enum Data {
    Results(BatchId),
    Content(Bundle),
    Volume(VolumeName),
}

impl Workers {
    /// Notes that the worker runs a job of `batch`, and so has its inputs and some of its results.
    pub fn add_data(&mut self, id: WorkerId, batch: BatchId, spec: &BatchSpec) {
        let RecentData(recent) = &mut self.entry(id).data;
        if recent.back() == Some(&Data::Results(batch)) {
            return;
        }
        for data in inputs_of(spec).chain([Data::Results(batch)]) {
            recent.retain(|other| *other != data);
            recent.push_back(data);
        }
        recent.drain(..recent.len().saturating_sub(MAX_REMEMBERED));
    }

    /// For each worker that has some of the data that `spec` reads, how many pieces it has.
    pub fn holding_data_of(&self, spec: &BatchSpec) -> BTreeMap<WorkerId, usize> {
        let results = spec.result_sources().map(|target| Data::Results(target.batch()));
        let mut holders = BTreeMap::new();
        for data in inputs_of(spec).chain(results) {
            for (id, _) in self.by_id.iter().filter(|(_, worker)| worker.data.0.contains(&data)) {
                *holders.entry(*id).or_default() += 1;
            }
        }
        holders
    }
}

/// The working folder is left out, since it is small.
fn inputs_of(spec: &BatchSpec) -> impl Iterator<Item = Data> {
    let mounted = spec.mounts.iter().flat_map(|mount| &mount.content);
    let content = spec.inputs.values().chain(mounted).cloned().map(Data::Content);
    content.chain(spec.sources().filter_map(|source| match source {
        Source::Volume(name) => Some(Data::Volume(name.clone())),
        _ => None,
    }))
}
