//! What the webhook is told. This is its JSON, so a field is never renamed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{BatchId, Counts};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The same for the same occasion, which is told only once.
    pub id: String,
    pub at: Timestamp,
    /// One line for a person. It holds nothing that a job or a vendor wrote.
    pub text: String,
    #[serde(flatten)]
    pub news: WebhookEvent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum WebhookEvent {
    BatchEnded { batch: BatchId, user: Option<String>, counts: Counts },
    BudgetReached { budget: String },
    ReleaseStuck { machine: String, provider: String, since: Timestamp, trouble: Option<String> },
}
