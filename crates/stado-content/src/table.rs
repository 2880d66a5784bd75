//! A sweep's tables as they are stored. Numbers are 32 bits, least significant byte first.
//!
//! Picks are a number a row. Commands are the offset of each line and of the end, then the lines.

use bytes::Bytes;
use stado_core::text;
use stado_model::{Bundle, IndexRange, Table};

use crate::TextFile;

pub const NUMBER_BYTES: usize = 4;
/// What Linux allows one argument, less its final NUL.
pub const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;

pub struct PackedTable {
    pub table: Table,
    pub bytes: Bytes,
}

impl PackedTable {
    pub fn of_picks(picks: &[u32]) -> Self {
        Self::new(picks.iter().flat_map(|pick| pick.to_le_bytes()).collect(), picks.len())
    }

    /// `commands` must be under 4 GiB together, as those of a batch file are.
    pub fn of_commands(commands: &[&str]) -> Self {
        let (mut bytes, mut offset) = (Vec::new(), (commands.len() + 1) * NUMBER_BYTES);
        for length in commands.iter().map(|command| command.len()).chain([0]) {
            bytes.extend_from_slice(&(offset as u32).to_le_bytes());
            offset += length;
        }
        commands.iter().for_each(|command| bytes.extend_from_slice(command.as_bytes()));
        Self::new(bytes, commands.len())
    }

    fn new(bytes: Vec<u8>, rows: usize) -> Self {
        let object = Bundle { sha256: text::sha256_hex(&bytes), bytes: bytes.len() as u64 };
        Self { table: Table { object, rows: rows as u32 }, bytes: bytes.into() }
    }
}

pub fn numbers(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks::<NUMBER_BYTES>().0.iter().copied().map(u32::from_le_bytes).collect()
}

/// The lines of a batch file, less blank ones and comments. There is at least one.
pub fn commands_in(file: &TextFile) -> Result<Vec<&str>, String> {
    let mut commands = Vec::new();
    for (number, line) in (1_usize..).zip(file.text.lines()) {
        // Files that were joined can have a byte-order mark at the start of any line.
        let command = line.trim_start_matches('\u{feff}').trim();
        if command.is_empty() || command.starts_with('#') {
            continue;
        }
        let problem = if commands.len() >= IndexRange::MAX_JOBS as usize {
            "this is more than 1,000,000 jobs; split the file"
        } else if command.contains('\0') {
            "the command holds a NUL character; save the file as UTF-8 text"
        } else if command.len() > MAX_COMMAND_BYTES {
            "the command is longer than 128 KB; put it in a script"
        } else if (command.len() - command.trim_end_matches('\\').len()) % 2 == 1 {
            "the line ends with a backslash, but each line is a job of its own; join the lines"
        } else {
            commands.push(command);
            continue;
        };
        return Err(format!("{}, line {number}: {problem}", file.name));
    }
    if commands.is_empty() {
        return Err(format!("{} holds no command; write one on each line", file.name));
    }
    Ok(commands)
}
