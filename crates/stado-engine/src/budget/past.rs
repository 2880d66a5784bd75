//! The bills of released machines that a daily or monthly budget may still count.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stado_model::{Bill, MachineRecord};

use super::LONGEST_WINDOW;

#[derive(Default)]
pub(crate) struct PastBills {
    all: Vec<Bill>,
    by_user: BTreeMap<String, Vec<Bill>>,
}

impl PastBills {
    pub fn add(&mut self, released: &MachineRecord) {
        self.all.extend(released.bills());
        if let Some(user) = released.user() {
            self.by_user.entry(user.to_owned()).or_default().extend(released.bills());
        }
    }

    pub fn all(&self) -> &[Bill] {
        &self.all
    }

    pub fn of(&self, user: &str) -> &[Bill] {
        self.by_user.get(user).map_or(&[], Vec::as_slice)
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        let oldest = now - LONGEST_WINDOW;
        for bills in self.by_user.values_mut().chain([&mut self.all]) {
            bills.retain(|bill| bill.paid_until(oldest) > oldest);
        }
    }
}
