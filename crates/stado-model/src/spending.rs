//! The deployment's budgets, and the deadline that they give a machine.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stado_core::Money;

/// The limits on what all providers together may cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Budgets {
    /// The limit on the sum of the hourly prices of all unreleased machines.
    pub hourly: Option<Money>,
    pub daily: Option<Money>,
    pub monthly: Option<Money>,
    /// How long before a budget ends its machines are stopped: half for their jobs to save a
    /// checkpoint, and half for the release.
    pub wind_down: Duration,
}

/// How long a machine's budget lasts. An agent acts on this only while it is disconnected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetDeadline {
    /// The time until its jobs must be stopped.
    #[serde(rename = "stop_in_seconds", with = "crate::seconds")]
    pub stop_in: Duration,
    /// The time until the agent must end its machine, if the vendor allows that.
    #[serde(rename = "end_in_seconds", with = "crate::seconds")]
    pub end_in: Duration,
}
