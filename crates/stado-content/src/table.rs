//! A sweep's tables as they are stored. Numbers are 32 bits, least significant byte first.
//!
//! Picks are a number a row. Commands are the offset of each line and of the end, then the lines.

use bytes::Bytes;
use stado_core::text;
use stado_model::{Bundle, Table};

pub const NUMBER_BYTES: usize = 4;

pub struct PackedTable {
    pub table: Table,
    pub bytes: Bytes,
}

impl PackedTable {
    pub fn from_picks(picks: &[u32]) -> Self {
        Self::new(picks.iter().flat_map(|pick| pick.to_le_bytes()).collect(), picks.len())
    }

    /// `commands` must be under 4 GiB together, as those of a batch file are.
    pub fn from_commands(commands: &[&str]) -> Self {
        let mut bytes = Vec::new();
        let mut offset = (commands.len() + 1) * NUMBER_BYTES;
        for length in commands.iter().map(|command| command.len()).chain([0]) {
            bytes.extend_from_slice(&(offset as u32).to_le_bytes());
            offset += length;
        }
        bytes.extend(commands.iter().flat_map(|command| command.bytes()));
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
