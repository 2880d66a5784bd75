use std::str::FromStr;

use serde::{Deserialize, Serialize};
use stado_core::Money;

/// The limits on what all providers together may cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Budgets {
    /// On the summed price of the machines held.
    pub hourly: Option<Money>,
    pub daily: Option<Money>,
    pub monthly: Option<Money>,
}

/// How the offer to rent is chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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
