//! The options that make many jobs of one submission, and the limits of that batch.

use std::path::PathBuf;

use clap::Args;
use stado_core::Money;
use stado_spec::{Axis, BatchLimits, IndexRange};

use crate::values;

#[derive(Args, Default)]
pub struct SweepOptions {
    /// One job for each index, which it reads from $STADO_INDEX
    #[arg(long, value_name = "FIRST-LAST")]
    pub array: Option<IndexRange>,
    /// One job for each value, which it reads from $NAME; repeat for every combination. Write \,
    /// for a comma in a value
    #[arg(long, value_name = "NAME=A,B")]
    pub grid: Vec<Axis>,
    /// One job for each line of this file, or of standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub batch: Option<PathBuf>,
    /// The most that all of these jobs may cost together, in dollars
    #[arg(long, value_name = "DOLLARS", value_parser = values::budget)]
    pub budget: Option<Money>,
    /// A batch with a higher one is served first; 0 unless given
    #[arg(long, value_name = "N", value_parser = values::priority)]
    #[arg(allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Run at most this many jobs at once
    #[arg(long, value_name = "N", value_parser = values::job_count)]
    pub parallel: Option<u32>,
    /// Cancel the queued jobs once this many have failed
    #[arg(long, value_name = "N", value_parser = values::job_count)]
    pub max_failures: Option<u32>,
    /// Run a job that fails up to this many more times
    #[arg(long, value_name = "N", value_parser = values::retries)]
    pub retries: Option<u32>,
}

impl SweepOptions {
    pub fn limits(&self) -> BatchLimits {
        let Self { budget, priority, parallel, max_failures, .. } = *self;
        BatchLimits { budget, priority: priority.unwrap_or(0), parallel, max_failures }
    }
}
