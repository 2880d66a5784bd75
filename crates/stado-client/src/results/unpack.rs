//! Unpacks a job's archives over those of the attempts that it resumed from.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;

use stado_core::Size;
use stado_model::AttemptId;

use super::archives::Archive;
use super::folder::{list_files, new_aside_path};
use super::report::{Notice, Result};

/// Returns the number of files and the notices to report. This blocks. If a later attempt wrote a
/// file again, the earlier version is kept under `root`, because that attempt started without the
/// file and cannot have appended to it.
pub fn unpack(
    downloads: Vec<(Archive, File)>,
    last_attempt: AttemptId,
    root: &Path,
    dir: &Path,
    limit: Size,
) -> Result<(u64, Vec<Notice>)> {
    // Each earlier attempt is unpacked into its own folder. The latest comes first.
    let mut earlier = Vec::new();
    let mut last = Vec::new();
    for (archive, file) in downloads {
        match archive {
            Archive::Outputs { attempt, .. } if attempt != last_attempt => {
                let aside = new_aside_path(root, &attempt.to_string())?;
                unpack_one((archive, file), &aside, limit)?;
                earlier.insert(0, aside);
            }
            _ => last.push((archive, file)),
        }
    }
    if earlier.is_empty() {
        let counts = last.into_iter().map(|download| unpack_one(download, dir, limit));
        return Ok((counts.sum::<Result<_>>()?, Vec::new()));
    }
    let latest = new_aside_path(root, &last_attempt.to_string())?;
    for download in last {
        unpack_one(download, &latest, limit)?;
    }
    let mut placed = BTreeSet::new();
    let mut notices = Vec::new();
    for layer in [latest].into_iter().chain(earlier) {
        let mut superseded = Vec::new();
        for (key, name) in list_files(&layer, usize::MAX).unwrap_or_default() {
            if !placed.contains(&key) && move_file(&layer, dir, &name).is_ok() {
                placed.insert(key);
            } else {
                superseded.push(name);
            }
        }
        if let [first, rest @ ..] = &superseded[..] {
            let first = first.clone();
            notices.push(Notice::FilesRewritten { first, others: rest.len(), kept_in: layer });
        } else {
            // Only empty folders are left in it.
            let _ = fs::remove_dir_all(layer);
        }
    }
    Ok((placed.len() as u64, notices))
}

fn unpack_one((archive, mut file): (Archive, File), dir: &Path, limit: Size) -> Result<u64> {
    file.rewind()?;
    Ok(match archive {
        Archive::Checkpoint { inside, .. } => {
            stado_content::unpack_checkpoint(file, dir, &inside, limit)?
        }
        Archive::Outputs { .. } => stado_content::unpack_outputs(file, dir, limit)?,
    })
}

/// Moves a file from `layer` to `dir`, without following symlinks.
fn move_file(layer: &Path, dir: &Path, name: &Path) -> io::Result<()> {
    let folder = name.parent().unwrap_or(Path::new(""));
    if folder.ancestors().any(|it| it != Path::new("") && dir.join(it).is_symlink()) {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    fs::create_dir_all(dir.join(folder))?;
    fs::rename(layer.join(name), dir.join(name))
}
