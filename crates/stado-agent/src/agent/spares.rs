//! The empty folders of small jobs, kept for the next of the same batch: making and deleting them
//! takes about as long as such a job runs.

use std::fs;
use std::io;

use stado_model::BatchId;

use crate::folder::AttemptFiles;
use crate::scratch::{Place, Scratch};

#[derive(Default)]
pub(super) struct Spares(Vec<(BatchId, Place)>);

impl Spares {
    /// Takes the attempt's folder, if its job left that as it found it.
    pub fn keep(
        &mut self,
        batch: BatchId,
        files: &AttemptFiles,
        scratch: &Scratch,
    ) -> io::Result<()> {
        fs::remove_file(files.record())?;
        let own = [files.outputs(), files.checkpoint()];
        let as_made = fs::metadata(files.root())?.permissions();
        for entry in fs::read_dir(files.root())? {
            let (entry, path) = entry.map(|entry| (entry.metadata(), entry.path()))?;
            // The permissions hold the kind of file too.
            let is_untouched = own.contains(&path)
                && entry?.permissions() == as_made
                && fs::read_dir(path)?.next().is_none();
            if !is_untouched {
                return Err(io::ErrorKind::DirectoryNotEmpty.into());
            }
        }
        let place = scratch.place("spare");
        fs::rename(files.root(), &place.path)?;
        self.0.push((batch, place));
        Ok(())
    }

    /// If there is none, the job makes its own.
    pub fn give(&mut self, batch: BatchId, files: &AttemptFiles) {
        if let Some((of, place)) = self.0.pop()
            && of == batch
            && fs::rename(&place.path, files.root()).is_ok()
        {
            place.spare();
        }
    }
}
