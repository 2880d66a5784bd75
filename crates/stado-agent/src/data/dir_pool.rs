//! Reuses the empty folders of short jobs within a batch.

use std::{fs, io};

use stado_model::BatchId;

use crate::data::{AttemptDir, Scratch, TempPath};

/// Reuses the empty folders of short jobs within a batch, since creating and deleting one takes
/// about as long as such a job runs.
#[derive(Default)]
pub struct DirPool(Vec<(BatchId, TempPath)>);

impl DirPool {
    /// Moves the attempt's folder into the pool, if its job left it unchanged.
    pub fn put(&mut self, batch: BatchId, files: &AttemptDir, scratch: &Scratch) -> io::Result<()> {
        fs::remove_file(&files.record)?;
        let expected = [&files.outputs, &files.checkpoint];
        let original_mode = fs::metadata(&files.root)?.permissions();
        for entry in fs::read_dir(&files.root)? {
            let entry = entry?;
            let path = entry.path();
            // The permissions include the file type.
            let is_untouched = expected.contains(&&path)
                && entry.metadata()?.permissions() == original_mode
                && fs::read_dir(path)?.next().is_none();
            if !is_untouched {
                return Err(io::ErrorKind::DirectoryNotEmpty.into());
            }
        }
        let pooled = scratch.temp_path("pooled");
        fs::rename(&files.root, &pooled.path)?;
        self.0.push((batch, pooled));
        Ok(())
    }

    /// Moves a pooled folder into place for an attempt. If there is none, the job creates its own.
    pub fn reuse(&mut self, batch: BatchId, files: &AttemptDir) {
        if let Some((pooled_batch, pooled)) = self.0.pop()
            && pooled_batch == batch
            && fs::rename(&pooled.path, &files.root).is_ok()
        {
            pooled.keep();
        }
    }
}
