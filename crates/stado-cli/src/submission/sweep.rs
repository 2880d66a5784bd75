//! The flags that make many jobs of one submission, and those that steer them.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedI64ValueParser;
use clap::{Args, value_parser};
use stado_content::TextFile;
use stado_content::table::{self, PackedTable};
use stado_core::Money;
use stado_model::{Axis, BatchLimits, IndexRange, JobSpec, Sweep};

use crate::failure::refused;

#[derive(Args)]
pub struct SweepFlags {
    /// One job for each index, which it reads from $STADO_INDEX
    #[arg(long, value_name = "FIRST-LAST")]
    array: Option<IndexRange>,
    /// One job for each value, which it reads from $NAME; repeat for every combination. Write \,
    /// for a comma in a value
    #[arg(long, value_name = "NAME=A,B")]
    grid: Vec<Axis>,
    /// One job for each line of this file, or of standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    batch: Option<PathBuf>,
    /// The most that all of these jobs may cost together, in dollars
    #[arg(long, value_name = "DOLLARS", value_parser = budget)]
    budget: Option<Money>,
    /// A batch with a higher one is served first
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = priority())]
    #[arg(allow_negative_numbers = true)]
    priority: i32,
    /// Run at most this many jobs at once
    #[arg(long, value_name = "N", value_parser = job_count)]
    parallel: Option<u32>,
    /// Cancel the queued jobs once this many have failed
    #[arg(long, value_name = "N", value_parser = job_count)]
    max_failures: Option<u32>,
    /// Run a job that fails up to this many more times
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = value_parser!(u32).range(0..=i64::from(JobSpec::MAX_RETRIES)))]
    pub retries: u32,
}

pub struct Jobs {
    pub sweep: Sweep,
    pub range: IndexRange,
    /// The lines of the batch file, and the first of them.
    pub commands: Option<(PackedTable, String)>,
}

impl SweepFlags {
    pub fn steering(&self) -> BatchLimits {
        let Self { budget, priority, parallel, max_failures, .. } = *self;
        BatchLimits { budget, priority, parallel, max_failures }
    }

    pub fn jobs(&self) -> Result<Jobs> {
        let read = |path: &PathBuf| -> Result<_, String> {
            let file = TextFile::read(path)?;
            let lines = table::commands_in(&file)?;
            let first = lines.first().copied().unwrap_or_default().to_owned();
            Ok((PackedTable::of_commands(&lines), first))
        };
        let commands = self.batch.as_ref().map(read).transpose().map_err(refused)?;
        let table = commands.as_ref().map(|(packed, _)| packed.table.clone());
        let sweep =
            Sweep { commands: table, grid: self.grid.clone(), array: self.array, picks: None };
        Ok(match sweep.combinations().map_err(refused)? {
            Some(range) => Jobs { sweep, range, commands },
            None => {
                Jobs { sweep: Sweep::default(), range: self.array.unwrap_or_default(), commands }
            }
        })
    }
}

pub fn budget(text: &str) -> Result<Money, String> {
    match text.parse::<Money>() {
        Ok(Money::ZERO) => Err("a budget must be more than $0".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

pub fn priority() -> RangedI64ValueParser<i32> {
    let highest = i64::from(BatchLimits::MAX_PRIORITY);
    value_parser!(i32).range(-highest..=highest)
}

pub fn job_count(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|n| (1..=IndexRange::MAX_JOBS).contains(n));
    count.ok_or_else(|| "write a whole number from 1 to 1000000".to_owned())
}
