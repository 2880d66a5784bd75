//! Checks the folder that `--checkpoint` names.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use stado_model::JobSpec;
use stado_options::values::expand_home;

use crate::failure::refused;

/// The folder that `typed` names, relative to the working folder.
pub fn folder(typed: &str, workdir: Option<&Path>) -> Result<String> {
    let Some(root) = workdir.and_then(|folder| folder.canonicalize().ok()) else {
        return JobSpec::checkpoint_folder(typed).map_err(refused);
    };
    let path = expand_home(typed);
    let inside = if path.is_absolute() { relative_to(&root, &path) } else { None };
    let inside = inside.as_deref().and_then(Path::to_str).unwrap_or(typed);
    let folder = JobSpec::checkpoint_folder(inside).map_err(refused)?;
    let is_file = match root.join(&folder).metadata() {
        Ok(found) => !found.is_dir(),
        Err(error) => error.kind() == ErrorKind::NotADirectory,
    };
    if is_file {
        return Err(refused(format!(
            "--checkpoint: {folder:?} is a file, or lies below one; name a folder, and have the \
             script save into it"
        )));
    }
    Ok(folder)
}

/// `path` may reach `root` through a link, and need not exist.
fn relative_to(root: &Path, path: &Path) -> Option<PathBuf> {
    let is_root = |folder: &&Path| folder.canonicalize().is_ok_and(|real| real == root);
    path.strip_prefix(path.ancestors().find(is_root)?).ok().map(Path::to_owned)
}
