//! The cost report.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_model::Target;
use stado_model::ledger::Split;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct CostQuery {
    /// A batch or a job. Without one, everything is reported.
    pub id: Option<Target>,
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    #[serde(default)]
    pub by: Grouping,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Provider,
    Batch,
    /// By day, in UTC.
    Day,
    Job,
    Machine,
    User,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CostReport {
    #[serde(flatten)]
    pub total: Cost,
    pub by: Grouping,
    pub rows: Vec<CostRow>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CostRow {
    /// Null for costs that belong to no batch or job.
    pub key: Option<String>,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub cost_usd: f64,
    pub usd: Split,
    /// Billed seconds of whole machines.
    pub seconds: Split,
    /// Whether it leaves out a machine whose price is not known.
    pub incomplete: bool,
    /// The batch's budget, if this is the total cost of a batch that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget_usd: Option<f64>,
}
