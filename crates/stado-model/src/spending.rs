use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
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

/// How the offer to rent is chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// Providers in listed order, and within one the smallest GPU that covers the job.
    #[default]
    Ladder,
    /// The lowest price for each waiting job, across all providers.
    Cheapest,
}

impl FromStr for Placement {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "ladder" => Ok(Self::Ladder),
            "cheapest" => Ok(Self::Cheapest),
            _ => Err(format!("`{name}` is not a placement; write ladder or cheapest")),
        }
    }
}
