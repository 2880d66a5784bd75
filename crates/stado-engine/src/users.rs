//! Who has a token, and where their jobs may run.

use std::collections::{BTreeMap, BTreeSet};

use stado_model::Changes;
use stado_model::{User, WorkerId};

use crate::agents::Worker;
use crate::state::State;
use crate::{Rejection, TokenOrder};

const NEAR_VAULT: &str = "a job there could read the coordinator's vault";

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

    /// Why no user's job may run on this host, if none may.
    pub fn kept_for_owner(&self, id: WorkerId) -> Option<&'static str> {
        let WorkerId::Host(host) = id else { return Some(NEAR_VAULT) };
        let is_near_vault = |worker: &Worker| match &worker.login {
            Some(login) => {
                self.policy.coordinator_logins.iter().any(|it| login.can_read_files_of(it))
            }
            None => worker.link.is_some(),
        };
        if self.workers.get(&id).is_some_and(is_near_vault) {
            return Some(NEAR_VAULT);
        }
        self.hosts.get(host)?.owner_only.then_some("it was added with --owner-only")
    }
}
