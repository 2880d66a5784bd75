//! Turns a sweep's options into the range of its jobs, and reads its batch file.

use anyhow::Result;
use stado_content::table::PackedTable;
use stado_model::{IndexRange, Sweep};
use stado_options::{SweepOptions, TextFile, batch_file};

use crate::failure::refused;

pub struct Jobs {
    pub sweep: Sweep,
    pub range: IndexRange,
    /// The lines of the batch file, and the first of them.
    pub commands: Option<(PackedTable, String)>,
}

pub fn jobs(options: &SweepOptions) -> Result<Jobs> {
    let mut commands = None;
    if let Some(path) = &options.batch {
        let file = TextFile::read(path).map_err(refused)?;
        let lines = batch_file::commands(&file).map_err(refused)?;
        let first = lines.first().copied().unwrap_or_default().to_owned();
        commands = Some((PackedTable::of_commands(&lines), first));
    }
    let table = commands.as_ref().map(|(packed, _)| packed.table.clone());
    let sweep =
        Sweep { commands: table, grid: options.grid.clone(), array: options.array, picks: None };
    Ok(match sweep.combinations().map_err(refused)? {
        Some(range) => Jobs { sweep, range, commands },
        None => {
            Jobs { sweep: Sweep::default(), range: options.array.unwrap_or_default(), commands }
        }
    })
}
