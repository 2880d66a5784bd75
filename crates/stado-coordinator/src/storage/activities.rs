//! What agents last reported about their running attempts. It is kept only in memory, and agents
//! report it again when they reconnect.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use stado_model::{Activity, AttemptId, Stage};

/// A client that follows a log may still need the last stage of an attempt that has just ended.
const MAX_RETIRED: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Activities(Arc<Mutex<Reports>>);

#[derive(Default)]
struct Reports {
    live: HashMap<AttemptId, Activity>,
    retired: VecDeque<(AttemptId, Activity)>,
}

impl Activities {
    pub fn update(&self, attempt: AttemptId, change: impl FnOnce(&mut Activity)) {
        // An agent reports every earlier stage, so an attempt that reports only a transfer has run.
        let running = || Activity { stage: Stage::Running, ..Activity::default() };
        change(self.0.lock().live.entry(attempt).or_insert_with(running));
    }

    /// The attempt has ended or its agent has disconnected, so its figures are out of date.
    pub fn retire(&self, attempt: AttemptId) {
        let mut reports = self.0.lock();
        if let Some(activity) = reports.live.remove(&attempt) {
            let activity = Activity { gpus: Vec::new(), transfer: None, ..activity };
            reports.retired.push_front((attempt, activity));
            reports.retired.truncate(MAX_RETIRED);
        }
    }

    pub fn get(&self, attempt: AttemptId) -> Option<Activity> {
        let reports = self.0.lock();
        let retired = || reports.retired.iter().find(|(id, _)| *id == attempt).map(|(_, it)| it);
        reports.live.get(&attempt).or_else(retired).cloned()
    }
}
