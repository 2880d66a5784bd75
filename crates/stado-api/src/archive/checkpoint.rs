use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use stado_model::Bundle;

use super::outputs::{Skipped, add_all, top_level};
use super::writer::Writer;
use super::{ArchiveError, Digest, writing};

#[derive(Debug, Clone, PartialEq)]
pub struct PackedCheckpoint {
    pub archive: Bundle,
    pub skipped: Vec<Skipped>,
}

/// Packs `dir` into the file `to` as [outputs](super::pack_outputs) are packed, so that it is
/// [unpacked](super::unpack_outputs) with the same care. The same content gives the same archive.
/// It fails soon after `is_wanted` turns false.
pub fn pack_checkpoint(
    dir: &Path,
    to: &Path,
    is_wanted: &dyn Fn() -> bool,
) -> Result<PackedCheckpoint, ArchiveError> {
    let file = File::create(to).map_err(writing(to))?;
    let mut writer = Writer::new(Sink { file, digest: Digest::default(), is_wanted }, to)?;
    let mut skipped = Vec::new();
    let names = top_level(dir, &mut skipped);
    add_all(&mut writer, dir, names, &mut skipped)?;
    Ok(PackedCheckpoint { archive: writer.finish()?.digest.finish(), skipped })
}

struct Sink<'a> {
    file: File,
    digest: Digest,
    is_wanted: &'a dyn Fn() -> bool,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !(self.is_wanted)() {
            return Err(io::Error::other("it is no longer wanted"));
        }
        self.file.write_all(bytes)?;
        self.digest.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
