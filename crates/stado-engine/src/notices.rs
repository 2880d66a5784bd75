//! What the webhook is to be told. A notice is committed with the change that it tells of.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::format_duration;
use stado_model::Changes;
use stado_model::{Notice, Phase, WebhookEvent};

use crate::state::State;

const MEMORY: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Notices {
    new: Vec<Notice>,
    /// The store takes each id once. This spares it being asked at every step.
    made: BTreeMap<String, Timestamp>,
}

impl Notices {
    pub fn collect_changes(&mut self, changes: &mut Changes) {
        changes.notices.append(&mut self.new);
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        self.made.retain(|_, at| *at + MEMORY > now);
    }
}

impl State {
    pub fn notify_of_ended_batches(&mut self) {
        for id in self.queue.just_ended() {
            let Some(batch) = self.queue.batch(id) else { continue };
            let (counts, user) = (batch.counts, batch.spec.user.clone());
            let news = WebhookEvent::BatchEnded { batch: id, user, counts };
            self.notify(format!("batch_ended:{id}"), format!("{id} has ended: {counts}"), news);
        }
    }

    /// Once a day for each limit, whose name holds its amount.
    pub fn notify_of_budget(&mut self, limit: &str) {
        let id = format!("budget_reached:{}:{limit}", self.clock.now.strftime("%F"));
        let news = WebhookEvent::BudgetReached { budget: limit.to_owned() };
        self.notify(id, format!("{limit} has been reached"), news);
    }

    pub fn notify_of_stuck_releases(&mut self) {
        let Some(patience) = self.policy.notifies.map(|it| it.stuck_after) else { return };
        let stuck = self.machines.held().filter_map(|record| {
            let since = record.releasing_since.filter(|_| record.phase == Phase::Releasing)?;
            // After our own absence, the vendor is first given a tick to answer.
            let due = (since + patience).max(self.clock.awake_since + self.policy.tick);
            self.clock.reached(due).then(|| (record.clone(), since))
        });
        for (record, since) in Vec::from_iter(stuck) {
            let (id, provider) = (record.id.0, record.provider);
            let text = format!(
                "{provider} has not confirmed the release of machine {id} within {}, and may be \
                 billing for it; see `stado instances list`",
                format_duration(patience)
            );
            let (machine, trouble) = (record.name, record.trouble);
            let news = WebhookEvent::ReleaseStuck { machine, provider, since, trouble };
            self.notify(format!("release_stuck:{id}"), text, news);
        }
    }

    fn notify(&mut self, id: String, text: String, news: WebhookEvent) {
        let at = self.clock.now;
        if self.policy.notifies.is_some() && !self.notices.made.contains_key(&id) {
            self.notices.made.insert(id.clone(), at);
            self.notices.new.push(Notice { id, at, text, news });
        }
    }
}
