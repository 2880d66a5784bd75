//! The limits of a batch, and how its machines are chosen.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;

use crate::error::SpecError;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchLimits {
    /// The most that all of its machines may cost together.
    pub budget: Option<Money>,
    /// A batch with a higher priority is served first.
    pub priority: i32,
    /// The most jobs that run concurrently.
    pub parallel: Option<u32>,
    /// Once this many jobs have failed, those still queued are cancelled.
    pub max_failures: Option<u32>,
}

impl BatchLimits {
    /// The lowest priority is the negative of this.
    pub const MAX_PRIORITY: i32 = 1000;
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
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        match name.trim().to_lowercase().as_str() {
            "ladder" => Ok(Self::Ladder),
            "cheapest" => Ok(Self::Cheapest),
            _ => Err(SpecError::InvalidPlacement(name.to_owned())),
        }
    }
}
