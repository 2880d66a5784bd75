//! How many more machines may be rented from one vendor.

use std::collections::BTreeMap;

use stado_core::account::Limit;
use stado_core::descriptor::Ceiling;
use stado_core::quota::Reservation;

#[derive(Debug)]
pub(super) struct Quota<'a> {
    ceiling: Ceiling,
    declared: BTreeMap<&'a str, Reservation>,
    used: BTreeMap<&'a str, u32>,
}

impl<'a> Quota<'a> {
    pub fn new(ceiling: Ceiling, declared: BTreeMap<&'a str, Reservation>) -> Self {
        Self { ceiling, declared, used: BTreeMap::new() }
    }

    pub fn uses_vendor_limits(&self) -> bool {
        self.ceiling == Ceiling::Limits
    }

    /// Counts one machine, on demand or not, against every limit on its accelerator.
    pub fn take(&mut self, key: &'a str) {
        *self.used.entry(key).or_default() += 1;
    }

    /// Returns `None` if no total is declared and the vendor's own limit is not known.
    pub fn left(&self, key: &str, limit: Option<&Limit>) -> Option<u32> {
        let limit = limit.and_then(|limit| limit.machines.as_ref().ok().copied());
        let reservation = self.declared.get(key).copied().unwrap_or_default().under(limit);
        reservation.available(self.used.get(key).copied().unwrap_or(0))
    }
}
