//! The records that the engine loads from the database, and the changes that it writes back.

use std::sync::Arc;

use crate::{
    Attempt, AttemptId, Batch, BatchId, BatchSpec, Controls, HostRecord, Job, MachineRecord,
    Notice, ProviderRecord, User,
};

/// The records that the engine keeps in memory. Their size does not depend on how many jobs have
/// finished, or on how many are queued and unclaimed.
#[derive(Debug, PartialEq)]
pub struct LiveState {
    pub batches: Vec<Batch>,
    /// The unfinished jobs of those batches, and the jobs that were cancelled before their turn.
    pub jobs: Vec<Job>,
    pub attempts: Vec<Attempt>,
    pub machines: Vec<MachineRecord>,
    pub providers: Vec<ProviderRecord>,
    pub hosts: Vec<HostRecord>,
    pub controls: Controls,
    pub users: Vec<User>,
    pub last_batch: u32,
    pub last_machine: u32,
}

/// Records to write in one transaction. Each replaces the record with the same id, so writing them
/// twice is safe.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub new_batches: Vec<Batch>,
    /// Batches whose progress has changed. Their spec is not written again.
    pub batches: Vec<Batch>,
    /// The new specs of the batches whose sources have been looked up.
    pub specs: Vec<(BatchId, Arc<BatchSpec>)>,
    pub jobs: Vec<Job>,
    /// Attempts to delete. They are deleted before `attempts` are written.
    pub unstarted: Vec<AttemptId>,
    pub attempts: Vec<Attempt>,
    pub machines: Vec<MachineRecord>,
    pub providers: Vec<ProviderRecord>,
    pub hosts: Vec<HostRecord>,
    pub controls: Option<Controls>,
    pub users: Vec<User>,
    /// A notice that is already stored is left unchanged.
    pub notices: Vec<Notice>,
}
