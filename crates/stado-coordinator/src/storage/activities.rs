//! What agents last told of their attempts. It is kept in memory alone, and told anew on each link.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stado_model::{Activity, AttemptId, Stage};

/// Whoever follows a log may have yet to see the last stage of an attempt that has just ended.
const MOST_RETIRED: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Activities(Arc<Mutex<Told>>);

#[derive(Default)]
struct Told {
    live: HashMap<AttemptId, Activity>,
    retired: VecDeque<(AttemptId, Activity)>,
}

impl Activities {
    pub fn note(&self, attempt: AttemptId, change: impl FnOnce(&mut Activity)) {
        // An agent tells of every earlier stage, so one that tells only of a transfer has run.
        let unheard_of = || Activity { stage: Stage::Running, ..Activity::default() };
        change(self.told().live.entry(attempt).or_insert_with(unheard_of));
    }

    /// The attempt has ended or its agent is away, so its figures are no longer true.
    pub fn retire(&self, attempt: AttemptId) {
        let mut told = self.told();
        if let Some(activity) = told.live.remove(&attempt) {
            told.retired
                .push_front((attempt, Activity { gpus: Vec::new(), transfer: None, ..activity }));
            told.retired.truncate(MOST_RETIRED);
        }
    }

    pub fn of(&self, attempt: AttemptId) -> Option<Activity> {
        let told = self.told();
        let retired = || told.retired.iter().find(|(id, _)| *id == attempt).map(|(_, it)| it);
        told.live.get(&attempt).or_else(retired).cloned()
    }

    fn told(&self) -> MutexGuard<'_, Told> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
