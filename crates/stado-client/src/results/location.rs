//! Creates the folder that results go to.

use std::fs;
use std::path::{Path, PathBuf};

use stado_protocol::BatchStatus;

use super::report::{FolderRefusal, Result, cannot};

pub const DEFAULT_ROOT: &str = "stado-results";

/// The folders that were made for results. Dropping it removes those that are still empty.
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub fn make(dir: &Path) -> Result<Self> {
        let is_missing = |folder: &&Path| *folder != Path::new("") && !folder.exists();
        let made = Self(dir.ancestors().take_while(is_missing).map(Path::to_owned).collect());
        let is_writable = fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
        is_writable.map_err(|error| FolderRefusal::CannotCreate(dir.into(), error))?;
        Ok(made)
    }

    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in &self.0 {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// `stado-results/<batch>`. The root has a .gitignore, so that results are not sent with later
/// jobs.
pub fn default_folder(batch: &BatchStatus) -> Result<PathBuf> {
    let root = Path::new(DEFAULT_ROOT);
    let cannot_make = cannot("make", root);
    fs::create_dir_all(root).map_err(&cannot_make)?;
    let rules = root.join(".gitignore");
    if !rules.exists() {
        fs::write(rules, "*\n").map_err(&cannot_make)?;
    }
    // Batch numbers repeat across homes, so a file beside each folder records when its batch was
    // submitted.
    let stamp = batch.submitted_at.to_string();
    let mut name = batch.id.to_string();
    for number in 2_u64.. {
        let stamp_file = root.join(format!(".{name}.submitted"));
        if !root.join(&name).exists() {
            fs::write(stamp_file, &stamp).map_err(&cannot_make)?;
            break;
        }
        if fs::read_to_string(stamp_file).is_ok_and(|found| found == stamp) {
            break;
        }
        name = format!("{}-{number}", batch.id);
    }
    Ok(root.join(name))
}
