use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_model::Target;
use stado_model::ledger::Split;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct CostQuery {
    /// Everything, if none.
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
    /// In UTC.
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
    /// None for what no batch, or no job, is charged for.
    pub key: Option<String>,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub cost_usd: f64,
    pub usd: Split,
    /// Of whole machines, as billed.
    pub seconds: Split,
    /// Whether it leaves out a machine whose price is not known.
    pub incomplete: bool,
    /// Where this is all that a batch with a budget has cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget_usd: Option<f64>,
}
