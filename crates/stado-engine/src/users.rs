//! Who has a token, and where their jobs may run.

use std::collections::{BTreeMap, BTreeSet};

use stado_model::{User, WorkerId};
use stado_store::Changes;

use crate::state::State;
use crate::{Rejection, TokenOrder};

pub(crate) struct Users {
    records: BTreeMap<String, User>,
    dirty: BTreeSet<String>,
}

impl Users {
    pub fn new(records: Vec<User>) -> Self {
        let records = records.into_iter().map(|user| (user.name.clone(), user)).collect();
        Self { records, dirty: BTreeSet::new() }
    }

    /// Those whose token is revoked too: their jobs go on, and so does their budget.
    pub fn all(&self) -> impl Iterator<Item = &User> {
        self.records.values()
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        let dirty = std::mem::take(&mut self.dirty);
        changes.users.extend(dirty.iter().filter_map(|name| self.records.get(name).cloned()));
    }
}

impl State {
    pub fn change_token(&mut self, name: &str, order: TokenOrder) -> Result<(), Rejection> {
        let (now, users) = (self.clock.now, &mut self.users.records);
        let unknown = || {
            Rejection::Refused(format!("{name} has no token; `stado token ls` lists those who do"))
        };
        match order {
            TokenOrder::Create { role, daily_budget, token_digest } => {
                // The same order again is one whose answer was lost.
                if users.get(name).is_some_and(|it| it.token_digest == token_digest) {
                    return Ok(());
                } else if users.get(name).is_some_and(|it| it.revoked_at.is_none()) {
                    return Err(Rejection::Refused(format!(
                        "{name} has a token; to replace it, first run `stado token revoke {name}`"
                    )));
                } else if users.values().any(|it| it.token_digest == token_digest) {
                    return Err(Rejection::Refused("another name has that token".to_owned()));
                }
                let (name, created_at, revoked_at) = (name.to_owned(), now, None);
                let user = User { name, role, daily_budget, token_digest, created_at, revoked_at };
                users.insert(user.name.clone(), user);
            }
            TokenOrder::Budget(limit) => {
                users.get_mut(name).ok_or_else(unknown)?.daily_budget = limit
            }
            TokenOrder::Revoke => {
                users.get_mut(name).ok_or_else(unknown)?.revoked_at.get_or_insert(now);
            }
        }
        self.users.dirty.insert(name.to_owned());
        Ok(())
    }

    /// Whether a job on this host could read a coordinator's vault, so that no user's may run there.
    pub fn is_owners_host(&self, id: WorkerId) -> bool {
        let login = self.workers.get(&id).and_then(|worker| worker.login.as_ref());
        let mut coordinators = self.policy.coordinator_logins.iter();
        id == WorkerId::ThisHost
            || login.is_some_and(|login| coordinators.any(|other| login.can_read_files_of(other)))
    }
}
