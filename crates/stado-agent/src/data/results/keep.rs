//! Keeps a job's files until they are delivered, without a second copy. Everything here blocks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use stado_content::{Output, Source};

/// Builds the folder `to` from hard links to the outputs, so that the job's own folders can go.
pub fn link_tree(outputs: &[Output], to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    let mut made = Path::new("");
    for Output { name, source } in outputs {
        let path = to.join(name);
        if let Some(folder) = name.parent().filter(|folder| *folder != made) {
            fs::create_dir_all(to.join(folder))?;
            made = folder;
        }
        match source {
            Source::Folder(_) => fs::create_dir_all(path)?,
            Source::Link { target, .. } => symlink(target, path)?,
            Source::File { path: from, .. } => {
                fs::hard_link(from, &path).or_else(|_| copy(from, &path))?
            }
        }
    }
    for Output { name, source } in outputs {
        if let Source::Folder(from) = source
            && let Ok(modified) = from.metadata().and_then(|metadata| metadata.modified())
        {
            File::open(to.join(name))?.set_modified(modified)?;
        }
    }
    Ok(())
}

/// For a file on another file system, or of another user.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to)?;
    File::open(to)?.set_modified(from.metadata()?.modified()?)
}
