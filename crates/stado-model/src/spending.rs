//! The deployment's budgets, and the deadline that they give a machine.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stado_core::Money;

/// The limits on what all providers together may cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Budgets {
    /// On the summed price of the machines held.
    pub hourly: Option<Money>,
    pub daily: Option<Money>,
    pub monthly: Option<Money>,
    /// How long before a budget ends its machines are stopped: half for their jobs to save what
    /// they have, and half for the release.
    pub wind_down: Duration,
}

/// How long a machine's budget lasts. An agent acts on this only while it is cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetDeadline {
    /// Until its jobs must be stopped.
    #[serde(rename = "stop_in_seconds", with = "crate::seconds")]
    pub stop_in: Duration,
    /// Until it must end its machine, where it can.
    #[serde(rename = "end_in_seconds", with = "crate::seconds")]
    pub end_in: Duration,
}
