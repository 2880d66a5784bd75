//! An attempt's checkpoint: restored before the job starts, and saved as it runs.

mod outbox;
mod saver;
mod scan;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use stado_content::unpack_checkpoint;
use stado_core::Size;
use stado_model::Bundle;
use tokio::sync::Notify;

pub use self::outbox::{Outbox, read_chunk};
pub use self::saver::{Exit, LastSave, Saver};
pub use self::scan::CheckpointDir;
use crate::data::error::{DataError, Result, blocking};
use crate::data::{AttemptDir, Download, Scratch};

pub struct Checkpoint {
    pub files: AttemptDir,
    pub scratch: Scratch,
    pub outbox: Outbox,
    /// Notified when the outbox has a new archive.
    pub wake: Arc<Notify>,
    pub max_bytes: u64,
    pub to_restore: Option<Arc<Download>>,
    /// The last archive that was restored or put in the outbox.
    pub archive: Option<Bundle>,
}

impl Checkpoint {
    /// Atomically replaces `dir` with the checkpoint to start from, if there is one.
    pub async fn restore(&mut self, dir: &Path) -> Result<()> {
        const ACTION: &str = "restore the checkpoint";
        let Some(download) = self.to_restore.take() else { return Ok(()) };
        let packed = download.wait().await?.to_owned();
        let draft = self.scratch.temp_path("checkpoint");
        let draft = blocking(move || {
            let packed = fs::File::open(packed).map_err(DataError::io(ACTION))?;
            // No size limit is needed: the checkpoint is the job's own, and the disk bounds it.
            unpack_checkpoint(packed, &draft.path, Path::new(""), Size::mib(u64::MAX))
                .map_err(DataError::archive(ACTION))?;
            Ok(draft)
        })
        .await?;
        if dir.symlink_metadata().is_ok() {
            self.scratch.rename_and_delete(dir);
        }
        fs::create_dir_all(dir.parent().unwrap_or(dir))
            .and_then(|()| fs::rename(&draft.path, dir))
            .map_err(DataError::io(ACTION))
    }
}
