//! The users who have a token, with their roles and budgets.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stado_model::{Changes, User};

use crate::event::TokenChange;
use crate::reasons::Rejection;

pub(crate) struct Users {
    records: BTreeMap<String, User>,
    changed: BTreeSet<String>,
}

impl Users {
    pub fn new(records: Vec<User>) -> Self {
        let records = records.into_iter().map(|user| (user.name.clone(), user)).collect();
        Self { records, changed: BTreeSet::new() }
    }

    /// Includes users whose token is revoked, because their jobs and their budget continue.
    pub fn all(&self) -> impl Iterator<Item = &User> {
        self.records.values()
    }

    pub fn has_budget(&self, name: &str) -> bool {
        self.records.get(name).is_some_and(|user| user.daily_budget.is_some())
    }

    pub fn change_token(
        &mut self,
        name: &str,
        change: TokenChange,
        now: Timestamp,
    ) -> Result<(), Rejection> {
        let users = &mut self.records;
        let unknown = || Rejection::NoToken(name.to_owned());
        match change {
            TokenChange::Create { role, daily_budget, token_digest } => {
                // A client repeats its request if the reply was lost.
                if users.get(name).is_some_and(|user| user.token_digest == token_digest) {
                    return Ok(());
                } else if users.get(name).is_some_and(|user| user.revoked_at.is_none()) {
                    return Err(Rejection::HasToken(name.to_owned()));
                } else if users.values().any(|user| user.token_digest == token_digest) {
                    return Err(Rejection::TokenInUse);
                }
                let name = name.to_owned();
                let created_at = now;
                let user =
                    User { name, role, daily_budget, token_digest, created_at, revoked_at: None };
                users.insert(user.name.clone(), user);
            }
            TokenChange::Budget(limit) => {
                users.get_mut(name).ok_or_else(unknown)?.daily_budget = limit;
            }
            TokenChange::Revoke => {
                users.get_mut(name).ok_or_else(unknown)?.revoked_at.get_or_insert(now);
            }
        }
        self.changed.insert(name.to_owned());
        Ok(())
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        let changed = std::mem::take(&mut self.changed);
        changes.users.extend(changed.iter().filter_map(|name| self.records.get(name).cloned()));
    }
}
